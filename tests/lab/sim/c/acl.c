/* SPDX-License-Identifier: GPL-3.0-or-later */
/* A stand-in libascendcl.so. */
#include "runtime.h"

enum { REPEATED_INIT = 100002, DDR = 0 };

static int acl(int code) {
    switch (code) {
    case OK: return 0;
    case OUT_OF_MEMORY: return 207001;
    case NOT_INITIALIZED: return 100001;
    case NO_DEVICE: case BAD_DEVICE: return 107001;
    case NO_CONTEXT: return 107002;
    case MISMATCH: return 507899;
    default: return 100000;
    }
}

static int bound(void) { BOUND; return OK; }

API int aclInit(const char *config) { return initialized_in == getpid() ? REPEATED_INIT : acl(start("ascend")); }
API int aclFinalize(void) { return 0; }
API int aclrtGetDeviceCount(unsigned *count) { int code = start("ascend"); *count = device_count; return acl(code); }
API int aclrtSetDevice(int n) { return acl(start("ascend") ?: bind_to(n)); }
API int aclrtResetDevice(int n) { return acl(destroy(n)); }
API int aclrtSynchronizeDevice(void) { return acl(bound()); }
API int aclrtFree(uint64_t address) { return acl(release(address)); }

/* These chips have HBM only. */
API int aclrtGetMemInfo(int pool, size_t *free_bytes, size_t *total) {
    *free_bytes = *total = 0;
    return acl(pool == DDR ? bound() : memory(free_bytes, total));
}

/* Each request is rounded up to 32 bytes and gets 32 more. */
API int aclrtMalloc(uint64_t *address, size_t size, int policy) {
    return acl(allocate(address, size ? (size + 31) / 32 * 32 + 32 : 0));
}

API int aclrtMemset(uint64_t address, size_t limit, int value, size_t size) {
    return acl(size > limit ? BAD_VALUE : touch(address, size));
}
