/* SPDX-License-Identifier: GPL-3.0-or-later */
/* Preloaded into every process of a lab host. In gpulease's own it names each write and act in a trace, kills the
 * process at a chosen one, and shifts its clocks. It can also hold up the engines and systemctl. */
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FOLDER "/home/faults"
#define REAL(name) ((__typeof__(&name))({ static void *found; found ?: (found = dlsym(RTLD_NEXT, #name)); }))

/* Shared with rig.py. */
static struct {
    int64_t clock_shift, skipped, engine_hangs, stop_lags, countdown, crashed, cuts_power;
    char target[200];
} *control;
static const char *role;
static pid_t owner; /* a forked child's act is its parent's */

/* The two engines have one name, so that a point is the same on every host. */
static const char *program_of(char *const *argv) {
    const char *name = basename(argv[0]);
    return strcmp(name, "podman") && strcmp(name, "docker") ? name : "engine";
}

static const char *role_of(int argc, char **argv) {
    if (strncmp(basename(argv[0]), "python3", 7)) return NULL;
    if (argc == 1) return "module"; /* Ansible pipes it in */
    if (argc > 3 && strstr(argv[2], FOLDER "/call.py")) return argv[3];
    if (argc > 3 && strstr(argv[3], "/shim.py")) return "shim";
    if (argc < 5 || !strstr(argv[3], "/code/")) return NULL;
    return !strcmp(argv[4], "loop") ? "keeper" : !strcmp(argv[4], "dispatch") ? "look" : argv[4];
}

__attribute__((constructor)) static void begin(int argc, char **argv) {
    if (argc < 1) return;
    const char *program = program_of(argv);
    int engine = !strcmp(program, "engine"), stop = 0;
    for (int n = 1; n < argc && (engine || !strcmp(program, "systemctl")); n++) stop |= !strcmp(argv[n], "stop");
    const char *found = role_of(argc, argv);
    int file = engine || stop || found ? open(FOLDER "/control", O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) return;
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    role = found, owner = getpid();
    while (engine && __atomic_load_n(&control->engine_hangs, __ATOMIC_SEQ_CST)) usleep(50000);
    /* Only the next stop lags, until the flag is cleared. */
    if (stop && __sync_bool_compare_and_swap(&control->stop_lags, 1, 2))
        while (__atomic_load_n(&control->stop_lags, __ATOMIC_SEQ_CST)) usleep(50000);
}

/* For a module that call.py has forked. */
void fault_adopt(void) { owner = getpid(); }

/* A look's child becomes a process of its own by taking its lock. */
static void name_child(const char *file) {
    if (!role || strcmp(role, "look") || getpid() == owner) return;
    if (!strcmp(file, "worker.lock")) role = "worker", owner = getpid();
    if (!strcmp(file, "sender.lock")) role = "sender", owner = getpid();
}

/* A target that ends in a space stands for every point that begins so. */
static int is_target(const char *label) {
    size_t size = strlen(control->target);
    return size && !strncmp(label, control->target, control->target[size - 1] == ' ' ? size : size + 1);
}

/* Traces a point, with its ids blanked, and says whether it is the one to die at. */
static int reached(const char *call, const char *what) {
    /* From the crash until the rig has cut the power, nobody gets past a point. */
    while (control->cuts_power && __atomic_load_n(&control->crashed, __ATOMIC_SEQ_CST)) usleep(50000);
    char label[sizeof control->target], *end = label + snprintf(label, 80, "%s %s ", role, call);
    for (size_t run; *what && end < label + sizeof label - 2; what += run >= 8 ? run : 1) {
        run = strspn(what, "0123456789abcdef");
        *end++ = run >= 8 ? '*' : isprint((unsigned char)*what) ? *what : '?';
    }
    int saved = errno, trace = REAL(open64)(FOLDER "/trace", O_WRONLY | O_APPEND | O_CLOEXEC);
    *end = '\n';
    REAL(write)(trace, label, end + 1 - label);
    close(trace);
    *end = 0, errno = saved;
    return is_target(label) && !__atomic_sub_fetch(&control->countdown, 1, __ATOMIC_SEQ_CST);
}

static void crash(void) {
    control->crashed = owner;
    REAL(kill)(owner, SIGKILL);
}

static void point(const char *call, const char *what) {
    if (reached(call, what)) crash(), _exit(137);
}

/* Only a call that changes something is a point: dying before any other, fsync included, leaves the same state. */
static void file_point(const char *call, const char *path, int must_exist) {
    struct stat facts;
    if (!role || !strstr(path, "gpulease") || strstr(path, "__pycache__")) return;
    int saved = errno, exists = !lstat(path, &facts);
    errno = saved;
    if (exists == must_exist) point(call, basename(path));
}

static void descriptor_point(const char *call, int file) {
    char link[40], path[4096] = "";
    if (!role) return;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0) file_point(call, path, 1);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (flags & O_CREAT) name_child(basename(path)), file_point("create", path, 0);
    return REAL(open64)(path, flags, mode);
}

ssize_t write(int file, const void *data, size_t size) {
    return descriptor_point("write", file), REAL(write)(file, data, size);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) {
    return descriptor_point("write", file), REAL(pwrite64)(file, data, size, at);
}

int ftruncate64(int file, off64_t size) {
    struct stat facts;
    if (role && !fstat(file, &facts) && facts.st_size != size) descriptor_point("truncate", file);
    return REAL(ftruncate64)(file, size);
}

int rename(const char *from, const char *to) { return file_point("rename", from, 1), REAL(rename)(from, to); }
int link(const char *from, const char *to) { return file_point("link", to, 0), REAL(link)(from, to); }
int symlink(const char *from, const char *to) { return file_point("symlink", to, 0), REAL(symlink)(from, to); }
int unlink(const char *path) { return file_point("unlink", path, 1), REAL(unlink)(path); }
int mkdir(const char *path, mode_t mode) { return file_point("mkdir", path, 0), REAL(mkdir)(path, mode); }
int mkfifo(const char *path, mode_t mode) { return file_point("mkfifo", path, 0), REAL(mkfifo)(path, mode); }

/* Folders are also removed when old receipts are pruned, which no story can repeat. So only the queue's count. */
int rmdir(const char *path) {
    if (role && strstr(path, "/queue")) file_point("rmdir", path, 1);
    return REAL(rmdir)(path);
}

int unlinkat(int folder, const char *name, int flags) {
    char link[40], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    if (role && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/queue/")) point("unlink", name);
    return REAL(unlinkat)(folder, name, flags);
}

/* An act has two points: just before it, and just after, when it is under way and nobody has recorded that. */
static long signalled(int number, long result) {
    if (role && number) point("after", sigabbrev_np(number));
    return result;
}

int kill(pid_t pid, int number) {
    siginfo_t child;
    /* The end of a probe's own child is no act. */
    if (!role || !number || !waitid(P_PID, pid, &child, WEXITED | WNOHANG | WNOWAIT)) return REAL(kill)(pid, number);
    point("before", sigabbrev_np(number));
    return signalled(number, REAL(kill)(pid, number));
}

long syscall(long call, ...) {
    long a[6];
    va_list rest;
    va_start(rest, call);
    for (int n = 0; n < 6; n++) a[n] = va_arg(rest, long);
    va_end(rest);
    int number = role && call == SYS_pidfd_send_signal ? a[1] : 0;
    if (number) point("before", sigabbrev_np(number));
    return signalled(number, REAL(syscall)(call, a[0], a[1], a[2], a[3], a[4], a[5]));
}

static void command_points(char *const *argv) {
    static const char *const QUESTIONS[] = {"show", "show-session", "get-property", "container", "image", "ps",
                                            "info", "version",      "--version",    NULL};
    if (!role) return;
    char what[120];
    char *const *word = argv + 1;
    while (*word && **word == '-' && strncmp(*word, "--unit", 6) && strcmp(*word, "--version")) word++;
    for (const char *const *question = QUESTIONS; *word && *question; question++)
        if (!strcmp(*word, *question)) return;
    snprintf(what, sizeof what, "%s %s", program_of(argv), *word ? basename(*word) : "");
    point("before", what);
    if (getpid() != owner && reached("after", what)) crash();
}

int execv(const char *path, char *const *argv) { return command_points(argv), REAL(execv)(path, argv); }
int execve(const char *path, char *const *argv, char *const *env) {
    return command_points(argv), REAL(execve)(path, argv, env);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = REAL(clock_gettime)(clock, now);
    if (role && clock == CLOCK_REALTIME) now->tv_sec += control->clock_shift;
    if (role && clock == CLOCK_BOOTTIME) now->tv_sec += control->skipped;
    return result;
}
