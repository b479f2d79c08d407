/* SPDX-License-Identifier: GPL-3.0-or-later */
#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { REPLY_SIZE = 1 << 18 };
static const char *const VARIABLES[] = {"CUDA_DEVICE_ORDER",    "CUDA_VISIBLE_DEVICES",      "HIP_VISIBLE_DEVICES",
                                        "ROCR_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES", "ZE_AFFINITY_MASK",
                                        NULL};

__thread char *sim_text;
__thread int sim_fd;
static __thread char *reply;

char *sim_format(char *buffer, uint64_t number) {
    sprintf(buffer, "%lu", number);
    return buffer;
}

static int exchange(const char *request, size_t size) {
    struct sockaddr_un address = {AF_UNIX, RUN "/socket"};
    char control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8)));
    if (!reply) reply = malloc(REPLY_SIZE);
    struct iovec data = {reply, REPLY_SIZE - 1};
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t got = 0;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (!TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) &&
        send(fd, request, size, MSG_NOSIGNAL) > 0)
        got = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
    close(fd);
    if (got <= 0) {
        sim_text = strcpy(reply, "the simulated driver does not answer at " RUN "/socket\n");
        return SIM_NO_DAEMON;
    }
    if (CMSG_FIRSTHDR(&message)) memcpy(&sim_fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof sim_fd);
    reply[got] = 0;
    sim_text = strchr(reply, '\n') + 1;
    return atoi(reply);
}

int sim_askv(const char *const *words) {
    char *request;
    size_t size;
    FILE *out = open_memstream(&request, &size);
    for (const char *const *name = VARIABLES; *name; name++)
        if (getenv(*name)) fprintf(out, "%s=%s%c", *name, getenv(*name), 0);
    fputc(0, out);
    for (; *words; words++) fprintf(out, "%s%c", *words, 0);
    fclose(out);
    int code;
    while ((code = exchange(request, size)) == SIM_STICK) sim_stick("0");
    free(request);
    return code;
}

int sim_open(const char *devices) {
    int code = sim_ask("nodes", devices);
    if (code) return code;
    char *rest = sim_text;
    for (char *path; (path = strsep(&rest, "\n"));) {
        /* A node with no driver opens only with O_PATH, which checks no permission. */
        int mode = strstr(path, "/nvidia-caps/") ? R_OK : R_OK | W_OK;
        if (access(path, mode) || open(path, O_PATH | O_CLOEXEC) < 0) {
            sim_text = path;
            sprintf(path + strlen(path), ": %m\n");
            return SIM_NO_DEVICE;
        }
    }
    return SIM_OK;
}

void sim_stick(const char *seconds) {
    char path[128];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(path, sizeof path, RUN "/stuck/wait:%s:%d.%ld", seconds, getpid(), now.tv_nsec);
    access(path, F_OK);
}
