/* SPDX-License-Identifier: GPL-3.0-or-later */
/* The lightest of servers: witness NAME MEMORY --port PORT [-m MODEL]. It holds memory, answers every request with
 * 200, and logs its start, every signal, and a second copy of itself, which it lets live so that it can be counted.
 * A model with a full path must exist. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "client.h"

#define FOLDER "/home/faults"
static const char ANSWER[] = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}";
static const char *name;

static void note(const char *event) {
    int log = open(FOLDER "/events", O_WRONLY | O_APPEND);
    dprintf(log, "%s %s\n", name, event);
    close(log);
}

static void on_signal(int number) {
    note(sigabbrev_np(number));
    if (number == SIGTERM) _exit(0);
}

int main(int argc, char **argv) {
    char lock[100];
    int yes = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[4])), {htonl(INADDR_ANY)}};
    name = argv[1];
    if (argc > 6 && *argv[6] == '/' && access(argv[6], R_OK)) return perror(argv[6]), 1;
    snprintf(lock, sizeof lock, FOLDER "/%s.lock", name);
    note(flock(open(lock, O_RDONLY | O_CREAT, 0644), LOCK_EX | LOCK_NB) ? "doubled" : "start");
    /* With no log to note them in, signals do what they do to any server. */
    for (int number = 1; number < 32; number++)
        if (number == SIGTERM || !access(FOLDER "/events", F_OK)) signal(number, on_signal);
    if (sim_open(argv[2]) || sim_ask("take", argv[2], "compute", "0", "0")) return note("no-memory"), 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &yes, sizeof yes);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16)) return note("no-port"), 1;
    for (char request[4096];;) {
        int client = accept(listener, NULL, NULL);
        if (recv(client, request, sizeof request, 0) > 0) send(client, ANSWER, strlen(ANSWER), MSG_NOSIGNAL);
        close(client);
    }
}
