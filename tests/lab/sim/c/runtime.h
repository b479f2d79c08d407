/* SPDX-License-Identifier: GPL-3.0-or-later */
/* What the stand-ins for CUDA, HIP and AscendCL share. Each library includes this once. Results are CUDA's codes. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

enum { OK, BAD_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, UNAVAILABLE = 46, NO_DEVICE = 100, BAD_DEVICE, NO_CONTEXT = 201,
       MISMATCH = 803 };
/* An address is the ledger's handle above the offset, so it never fits 32 bits. */
enum { MAX_DEVICES = 64, OFFSET_BITS = 40 };

typedef struct { char index[8], id[48], bus[16], name[96]; int unified, contexts; uint64_t total; } Device;

static Device devices[MAX_DEVICES];
static int device_count;
static pid_t initialized_in; /* These runtimes do not survive a fork. */
static __thread Device *current;

#define REQUIRE(condition, error) if (!(condition)) return error
#define TRY(call) do { int code_ = (call); if (code_) return code_; } while (0)
#define READY REQUIRE(initialized_in == getpid(), NOT_INITIALIZED)
#define VALID(ordinal) READY; REQUIRE(ordinal >= 0 && ordinal < device_count, BAD_DEVICE)
#define BOUND READY; REQUIRE(current && current->contexts, NO_CONTEXT)

static int translate(int code) {
    return code == SIM_FULL ? OUT_OF_MEMORY : code == SIM_NO_DEVICE ? UNAVAILABLE : code ? BAD_VALUE : OK;
}

/* Starting opens the nodes of every visible device, also of those that are never used. */
static int start(const char *vendor) {
    if (initialized_in) return initialized_in == getpid() ? OK : NOT_INITIALIZED;
    int code = sim_ask("runtime", vendor), count = 0;
    REQUIRE(!code, code == SIM_BAD ? MISMATCH : NO_DEVICE);
    char *rest = sim_text;
    for (char *line; (line = strsep(&rest, "\n")) && count < MAX_DEVICES;) {
        Device *d = &devices[count];
        if (sscanf(line, "%7s %47s %15s %d %lu %95[^\n]", d->index, d->id, d->bus, &d->unified, &d->total, d->name) > 0)
            count++;
    }
    REQUIRE(count, NO_DEVICE);
    for (int n = 0; n < count; n++) REQUIRE(!sim_open(devices[n].index), NO_DEVICE);
    device_count = count;
    initialized_in = getpid();
    return OK;
}

static int retain(int ordinal) {
    VALID(ordinal);
    if (!devices[ordinal].contexts) TRY(translate(sim_ask("context", devices[ordinal].index)));
    devices[ordinal].contexts++;
    return OK;
}

static int bind_to(int ordinal) {
    TRY(retain(ordinal));
    current = &devices[ordinal];
    return OK;
}

static int destroy(int ordinal) {
    VALID(ordinal);
    devices[ordinal].contexts = 0;
    return translate(sim_ask("destroy", devices[ordinal].index));
}

static int find_bus(int *ordinal, const char *bus) {
    READY;
    unsigned domain = 0, number, slot, function = 0;
    char wanted[40];
    REQUIRE(sscanf(bus, "%x:%x:%x.%x", &domain, &number, &slot, &function) >= 3, BAD_VALUE);
    sprintf(wanted, "%04x:%02x:%02x.%x", domain, number, slot, function);
    for (int n = 0; n < device_count; n++)
        if (!strcmp(devices[n].bus, wanted)) return *ordinal = n, OK;
    return BAD_DEVICE;
}

static int memory(size_t *free_bytes, size_t *total) {
    BOUND;
    TRY(translate(sim_ask("memory", current->index)));
    sscanf(sim_text, "%zu %zu", free_bytes, total);
    return OK;
}

static int allocate(uint64_t *address, size_t size) {
    BOUND;
    REQUIRE(size, BAD_VALUE);
    char spec[40];
    sprintf(spec, "%s=%zu", current->index, size);
    TRY(translate(sim_ask("take", spec, "compute", "0", getenv("SIMGPU_DRAIN") ?: "0")));
    *address = strtoull(sim_text, NULL, 10) << OFFSET_BITS;
    return OK;
}

static uint64_t offset_of(uint64_t address) { return address & ((1ul << OFFSET_BITS) - 1); }

static int touch(uint64_t address, size_t size) {
    BOUND;
    return translate(sim_ask("touch", WORD(address >> OFFSET_BITS), WORD(offset_of(address)), WORD(size)));
}

static int release(uint64_t address) {
    BOUND;
    REQUIRE(!offset_of(address), BAD_VALUE);
    return address ? translate(sim_ask("free", WORD(address >> OFFSET_BITS))) : OK;
}
