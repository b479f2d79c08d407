/* SPDX-License-Identifier: GPL-3.0-or-later */
/* The command for tests. Installed as nvidia-smi or npu-smi, it prints what the daemon says for that tool. */
#include <fcntl.h>
#include <getopt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

enum { NAME, TITLE, IGNORE_TERM, TERM_DELAY, DRAIN, UTIL, GRAPHICS, OPEN, MAP, ZOMBIE, WORKERS, UNKILLABLE,
       SECONDS, EXIT, DETACH, PID_FILE, MANAGED, THREAD, OPTIONS };
static const struct option KNOWN[] = {
    [NAME] = {"name", required_argument},       [TITLE] = {"title", required_argument},
    [IGNORE_TERM] = {"ignore-term"},            [TERM_DELAY] = {"term-delay", required_argument},
    [DRAIN] = {"drain", required_argument},     [UTIL] = {"util", required_argument},
    [GRAPHICS] = {"graphics"},                  [OPEN] = {"open", required_argument},
    [MAP] = {"map", required_argument},         [ZOMBIE] = {"zombie"},
    [WORKERS] = {"workers", required_argument}, [UNKILLABLE] = {"unkillable", optional_argument},
    [SECONDS] = {"seconds", required_argument}, [EXIT] = {"exit", required_argument},
    [DETACH] = {"detach"},                      [PID_FILE] = {"pid-file", required_argument},
    [MANAGED] = {"managed"},                    [THREAD] = {"thread"},
    [OPTIONS] = {0}};

static const char *option[OPTIONS];
static char **command, pids[4096];
static sigset_t awaited;

static void fail(int code, const char *text) {
    fprintf(stderr, "simgpu: %s", text);
    exit(code);
}

static void check(int code) {
    if (code) fail(code, sim_text);
}

static struct timeval duration(const char *text) {
    double seconds = atof(text);
    return (struct timeval){seconds, (seconds - (long)seconds) * 1e6 + 1};
}

static void silence(void) {
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd < 3; fd++) dup2(null, fd);
    close(null);
}

/* Fork. The parent passes on the child's first line and leaves, or fails as the child did. */
static void detach(void) {
    int ends[2], status;
    pipe(ends);
    if (!fork()) {
        dup2(ends[1], 1);
        close(ends[0]);
        close(ends[1]);
        return;
    }
    close(ends[1]);
    if (fgets(pids, sizeof pids, fdopen(ends[0], "r"))) exit(fputs(pids, stdout) < 0);
    wait(&status);
    exit(WEXITSTATUS(status));
}

static void end_by(int number) {
    if (option[TERM_DELAY] && number == SIGTERM) {
        struct timeval delay = duration(option[TERM_DELAY]);
        dprintf(1, "stopping\n");
        select(0, NULL, NULL, NULL, &delay);
        dprintf(1, "stopped\n");
    }
    pthread_sigmask(SIG_UNBLOCK, &awaited, NULL);
    raise(number);
    _exit(128 + number); /* A container's first process is not ended by its own signal. */
}

static void stay(pid_t child) {
    if (option[SECONDS]) setitimer(ITIMER_REAL, &(struct itimerval){.it_value = duration(option[SECONDS])}, NULL);
    for (int number, status;;) {
        sigwait(&awaited, &number);
        if (number == SIGALRM) _exit(atoi(option[EXIT] ?: "0"));
        if (number == SIGCHLD) {
            for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
                if (ended == child) _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
        } else if (!option[IGNORE_TERM]) {
            child ? (void)kill(child, number) : end_by(number);
        }
    }
}

/* Each worker keeps the nodes, and the memory too, which stays listed under this process even after its death. */
static void start_workers(const char *handle) {
    for (int left = atoi(option[WORKERS]); left > 0; left--) {
        int ends[2];
        pipe(ends);
        pid_t worker = fork();
        if (!worker) {
            if (handle) check(sim_ask("inherit", handle));
            silence();
            close(ends[0]);
            close(ends[1]);
            stay(0);
        }
        close(ends[1]);
        read(ends[0], &(char){0}, 1);
        close(ends[0]);
        snprintf(pids + strlen(pids), sizeof pids - strlen(pids), " %d", worker);
    }
}

static int first_thread_ended(void) {
    char line[512] = "";
    int fd = open("/proc/self/stat", O_RDONLY);
    read(fd, line, sizeof line - 1);
    close(fd);
    return strstr(line, ") Z ") != NULL;
}

static void *announce_and_stay(void *unused) {
    while (option[ZOMBIE] && !first_thread_ended()) usleep(1000);
    if (option[PID_FILE]) {
        char *staged;
        asprintf(&staged, "%s.new", option[PID_FILE]);
        int fd = open(staged, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        if (dprintf(fd, "%s\n", pids) < 0 || close(fd) || rename(staged, option[PID_FILE]))
            fail(SIM_BAD, "cannot write the pid file\n");
    }
    if (option[DETACH] || !command) dprintf(1, option[DETACH] ? "%s\n" : "holding %s\n", pids);
    if (option[DETACH]) silence();
    pid_t child = 0;
    if (command && !(child = fork())) {
        sigprocmask(SIG_UNBLOCK, &awaited, NULL);
        signal(SIGPIPE, SIG_DFL);
        execvp(command[0], command);
        perror(command[0]);
        _exit(127);
    }
    if (option[UNKILLABLE]) {
        pthread_sigmask(SIG_UNBLOCK, &awaited, NULL);
        sim_stick(option[UNKILLABLE]);
        pthread_sigmask(SIG_BLOCK, &awaited, NULL);
    }
    stay(child);
    return unused;
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

/* Returns the DEVICE=SIZE words joined by commas. Works on copies, since a title overwrites the arguments. */
static char *parse(int argc, char **argv) {
    char **words = calloc(argc + 1, sizeof *words), *specs = NULL;
    for (int n = 0; n < argc; n++) words[n] = strdup(argv[n]);
    for (int found, which; (found = getopt_long(argc, words, "-", KNOWN, &which)) != -1;) {
        if (found == '?') exit(SIM_BAD);
        if (found == 1) asprintf(&specs, "%s%s%s", specs ?: "", specs ? "," : "", optarg);
        else option[which] = optarg ?: "0";
    }
    if (optind < argc) command = words + optind;
    if (!specs && !option[OPEN] && !option[MAP]) fail(SIM_BAD, "hold needs DEVICE=SIZE, --open or --map\n");
    return specs;
}

static void hold(int argc, char **argv) {
    char *specs = parse(argc - 1, argv + 1), *handle = NULL;
    if (option[TITLE]) {
        memset(argv[0], 0, strchr(argv[argc - 1], 0) - argv[0]);
        strcpy(argv[0], option[TITLE]);
    }
    if (option[NAME] || option[TITLE]) prctl(PR_SET_NAME, option[NAME] ?: option[TITLE]);
    if (option[DETACH]) detach();
    signal(SIGPIPE, SIG_IGN);
    for (const int *number = (const int[]){SIGTERM, SIGINT, SIGCHLD, SIGALRM, 0}; *number; number++)
        sigaddset(&awaited, *number);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    if (option[OPEN]) check(sim_open(option[OPEN]));
    if (option[MAP]) {
        check(sim_ask("twin", option[MAP]));
        if (mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, sim_fd, 0) == MAP_FAILED) fail(SIM_BAD, "cannot map the node\n");
        close(sim_fd);
    }
    if (specs) {
        if (!option[MAP]) check(sim_open(specs));
        const char *kind = option[GRAPHICS] ? "graphics" : option[MANAGED] ? "managed" : "compute";
        check(sim_ask("take", specs, kind, option[UTIL] ?: "0", option[DRAIN] ?: "0"));
        handle = strdup(sim_text);
    }
    sprintf(pids, "%d", getpid());
    if (option[WORKERS]) start_workers(handle);
    if (option[THREAD]) pthread_create(&(pthread_t){0}, NULL, idle, NULL);
    if (!option[ZOMBIE]) announce_and_stay(NULL);
    pthread_create(&(pthread_t){0}, NULL, announce_and_stay, NULL);
    syscall(SYS_exit, 0);
}

int main(int argc, char **argv) {
    char *tool = basename(argv[0]);
    if (!strcmp(tool, "nvidia-smi") || !strcmp(tool, "npu-smi")) {
        argv[0] = tool;
        int code = sim_askv((const char *const *)argv);
        fputs(sim_text, stdout);
        return code;
    }
    if (argc < 2) fail(SIM_BAD, "give one of hold, state, visible, leak, system-used, fault, unstick, reset\n");
    if (!strcmp(argv[1], "hold")) hold(argc, argv);
    check(sim_askv((const char *const *)argv + 1));
    fputs(sim_text, stdout);
}
