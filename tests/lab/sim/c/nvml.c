/* SPDX-License-Identifier: GPL-3.0-or-later */
/* A stand-in libnvidia-ml.so.1. It asks the daemon again only when the ledger has changed. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client.h"

enum { OK, UNINITIALIZED, BAD_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NOT_LOADED = 9,
       MISMATCH = 18, BAD_VERSION = 25 };
enum { MAX_GPUS = 64, MAX_PROCESSES = 4096, MIG_SLOTS = 7 };

/* A card or, where slot is not -1, a MIG instance. Any other -1 is unknown. */
typedef struct {
    char uuid[48], bus[32], name[96];
    int index, minor, mig, denied, exclusive, jetson, numa, slot, instance, compute, util, milliwatts, celsius, node;
    int64_t total, reserved, used;
} Gpu;
typedef struct { Gpu *gpu; int pid, instance, compute; char kind; int64_t used; } Process;

typedef struct { uint64_t total, free, used; } Memory;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } Memory2;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned pid; uint64_t used; unsigned gpu_instance, compute_instance; } ProcessInfo;
typedef struct { unsigned version; int sensor, value; } Temperature;

static Gpu gpus[MAX_GPUS];
static Process processes[MAX_PROCESSES];
static int gpu_count, process_count, users, control;
static volatile uint64_t *generation;
static uint64_t seen;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int load(const char *request) {
    uint64_t now = *generation;
    int code = sim_ask(request);
    if (code) return code;
    seen = now;
    gpu_count = process_count = 0;
    char *rest = sim_text;
    for (char *line; (line = strsep(&rest, "\n")) && gpu_count < MAX_GPUS && process_count < MAX_PROCESSES;) {
        Gpu *g = &gpus[gpu_count];
        Process *p = &processes[process_count];
        if (sscanf(line, "gpu %47s %31s %d %d %d %d %d %d %d %d %d %d %ld %ld %ld %d %d %d %95[^\n]", g->uuid, g->bus,
                   &g->index, &g->minor, &g->mig, &g->denied, &g->exclusive, &g->jetson, &g->numa, &g->slot,
                   &g->instance, &g->compute, &g->total, &g->reserved, &g->used, &g->util,
                   &g->milliwatts, &g->celsius, g->name) > 0)
            gpu_count++;
        else if (sscanf(line, "process %d %c %ld %d %d", &p->pid, &p->kind, &p->used, &p->instance, &p->compute) > 0)
            processes[process_count++].gpu = g - 1;
    }
    return OK;
}

static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCK int locked __attribute__((cleanup(unlock))) = pthread_mutex_lock(&mutex)
#define REQUIRE(condition, error) if (!(condition)) return error
#define ENTER LOCK; REQUIRE(users, UNINITIALIZED); REQUIRE(seen == *generation || !load("nvml"), NOT_LOADED)
#define ENTER_GPU ENTER; REQUIRE(g >= gpus && g < gpus + gpu_count, BAD_ARGUMENT)
#define ALIAS(name, target) API extern __typeof(target) name __attribute__((alias(#target)))

static int copy(char *out, unsigned size, const char *text) {
    REQUIRE(strlen(text) < size, TOO_SMALL);
    strcpy(out, text);
    return OK;
}

API int nvmlInit_v2(void) {
    LOCK;
    if (!generation) {
        int fd = open(RUN "/generation", O_RDONLY | O_CLOEXEC);
        REQUIRE(fd >= 0, NOT_LOADED);
        generation = mmap(NULL, sizeof *generation, PROT_READ, MAP_SHARED, fd, 0);
        close(fd);
    }
    int code = load("nvml-init");
    REQUIRE(!code, code);
    if (!users++) control = open("/dev/nvidiactl", O_PATH | O_CLOEXEC);
    return OK;
}
ALIAS(nvmlInit, nvmlInit_v2);
API int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

API int nvmlShutdown(void) {
    LOCK;
    REQUIRE(users, UNINITIALIZED);
    if (--users) return OK;
    close(control);
    for (Gpu *g = gpus; g < gpus + gpu_count; g->node = 0, g++)
        if (g->node) close(g->node);
    return OK;
}

API const char *nvmlErrorString(int code) {
    static const char *const texts[] = {
        [OK] = "Success", [UNINITIALIZED] = "Uninitialized", [BAD_ARGUMENT] = "Invalid Argument",
        [NOT_SUPPORTED] = "Not Supported", [NO_PERMISSION] = "Insufficient Permissions", [NOT_FOUND] = "Not Found",
        [TOO_SMALL] = "Insufficient Size", [NOT_LOADED] = "Driver Not Loaded",
        [MISMATCH] = "Driver/library version mismatch", [BAD_VERSION] = "Argument version mismatch"};
    return code >= 0 && code <= BAD_VERSION && texts[code] ? texts[code] : "Unknown Error";
}

API int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER; return copy(out, size, "580.95.05"); }

API int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER;
    *count = gpu_count ? gpus[gpu_count - 1].index + 1 : 0;
    return OK;
}
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2);

/* Like the real library, this one keeps the node of every card it has handed out. */
static int hand_out(Gpu *g, Gpu **out) {
    char path[32];
    sprintf(path, "/dev/nvidia%d", g->minor);
    if (!g->node) g->node = open(path, O_PATH | O_CLOEXEC);
    *out = g;
    return OK;
}
#define FIND(condition, otherwise) \
    for (Gpu *each = gpus; each < gpus + gpu_count; each++) \
        if (condition) return hand_out(each, out); \
    return otherwise

API int nvmlDeviceGetHandleByIndex_v2(int index, Gpu **out) { ENTER; FIND(each->index == index, BAD_ARGUMENT); }
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2);
API int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu **out) { ENTER; FIND(!strcmp(each->uuid, uuid), NOT_FOUND); }

API int nvmlDeviceGetName(Gpu *g, char *out, unsigned size) { ENTER_GPU; return copy(out, size, g->name); }
API int nvmlDeviceGetUUID(Gpu *g, char *out, unsigned size) { ENTER_GPU; return copy(out, size, g->uuid); }

#define FIGURE(name, supported, value) \
    API int name(Gpu *g, unsigned *out) { ENTER_GPU; REQUIRE(supported, NOT_SUPPORTED); *out = value; return OK; }
FIGURE(nvmlDeviceGetIndex, 1, g->index)
FIGURE(nvmlDeviceGetMinorNumber, g->slot < 0 && !g->jetson, g->minor)
FIGURE(nvmlDeviceGetPowerUsage, g->slot < 0, g->milliwatts)
FIGURE(nvmlDeviceGetEnforcedPowerLimit, g->slot < 0, 700000)
FIGURE(nvmlDeviceGetMaxMigDeviceCount, 1, g->mig ? MIG_SLOTS : 0)
FIGURE(nvmlDeviceIsMigDeviceHandle, 1, g->slot >= 0)
FIGURE(nvmlDeviceGetGpuInstanceId, g->slot >= 0, g->instance)
FIGURE(nvmlDeviceGetComputeInstanceId, g->slot >= 0, g->compute)
FIGURE(nvmlDeviceGetComputeMode, 1, g->exclusive ? 3 : 0)
FIGURE(nvmlDeviceGetNumaNodeId, g->numa >= 0, g->numa)

API int nvmlDeviceGetPciInfo_v3(Gpu *g, Pci *out) {
    ENTER_GPU;
    REQUIRE(!g->jetson, NOT_SUPPORTED);
    *out = (Pci){.id = 0x233010DE, .subsystem = 0x16C110DE};
    sscanf(g->bus, "%x:%x:%x", &out->domain, &out->bus, &out->device);
    copy(out->legacy, sizeof out->legacy, g->bus + 4);
    return copy(out->bus_id, sizeof out->bus_id, g->bus);
}

#define REQUIRE_MEMORY REQUIRE(!g->denied, NO_PERMISSION); REQUIRE(g->total >= 0, NOT_SUPPORTED)

API int nvmlDeviceGetMemoryInfo(Gpu *g, Memory *out) {
    ENTER_GPU;
    REQUIRE_MEMORY;
    *out = (Memory){g->total, g->total - g->reserved - g->used, g->reserved + g->used};
    return OK;
}

API int nvmlDeviceGetMemoryInfo_v2(Gpu *g, Memory2 *out) {
    ENTER_GPU;
    REQUIRE(out->version == (sizeof *out | 2 << 24), BAD_VERSION);
    REQUIRE_MEMORY;
    *out = (Memory2){out->version, g->total, g->reserved, g->total - g->reserved - g->used, g->used};
    return OK;
}

API int nvmlDeviceGetUtilizationRates(Gpu *g, unsigned out[2]) {
    ENTER_GPU;
    REQUIRE(g->util >= 0, NOT_SUPPORTED);
    out[0] = out[1] = g->util;
    return OK;
}

API int nvmlDeviceGetTemperature(Gpu *g, int sensor, int *out) {
    ENTER_GPU;
    REQUIRE(!sensor, BAD_ARGUMENT);
    REQUIRE(g->slot < 0, NOT_SUPPORTED);
    *out = g->celsius;
    return OK;
}

API int nvmlDeviceGetTemperatureV(Gpu *g, Temperature *out) {
    REQUIRE(out->version == (sizeof *out | 1 << 24), BAD_VERSION);
    return nvmlDeviceGetTemperature(g, out->sensor, &out->value);
}

API int nvmlDeviceGetMigMode(Gpu *g, unsigned *current, unsigned *pending) {
    ENTER_GPU;
    REQUIRE(g->mig, NOT_SUPPORTED);
    *current = *pending = 1;
    return OK;
}

API int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *g, unsigned slot, Gpu **out) {
    ENTER_GPU;
    REQUIRE(g->mig, NOT_SUPPORTED);
    REQUIRE(slot < MIG_SLOTS, BAD_ARGUMENT);
    FIND(each->index == g->index && each->slot == (int)slot, NOT_FOUND);
}

API int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Gpu *g, Gpu **out) {
    ENTER_GPU;
    FIND(g->slot >= 0 && each->index == g->index, BAD_ARGUMENT);
}

/* The first version's entries are the first 16 bytes of the later ones'. */
static int list(Gpu *g, char kind, unsigned *count, char *out, size_t entry) {
    ENTER_GPU;
    REQUIRE(!g->denied, NO_PERMISSION);
    unsigned room = out ? *count : 0;
    *count = 0;
    for (Process *p = processes; p < processes + process_count; p++) {
        if (p->gpu != g || p->kind != kind) continue;
        ProcessInfo info = {p->pid, p->used, p->instance, p->compute};
        if (*count < room) memcpy(out + *count * entry, &info, entry);
        ++*count;
    }
    return *count > room ? TOO_SMALL : OK;
}
#define LIST(name, kind, entry) API int name(Gpu *g, unsigned *n, char *out) { return list(g, kind, n, out, entry); }
#define LISTS(name, kind) LIST(name, kind, 16) LIST(name##_v2, kind, 24) LIST(name##_v3, kind, 24)
LISTS(nvmlDeviceGetComputeRunningProcesses, 'C')
LISTS(nvmlDeviceGetGraphicsRunningProcesses, 'G')
LISTS(nvmlDeviceGetMPSComputeRunningProcesses, 'M')
