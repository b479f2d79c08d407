/* SPDX-License-Identifier: GPL-3.0-or-later */
/* A stand-in libamdhip64.so.6. Like the real one, it starts itself and uses device 0 unless told otherwise. */
#include "runtime.h"

enum { DRIVER_TOO_OLD = 35 };

static int started(void) {
    int code = start("amd");
    return code == MISMATCH ? DRIVER_TOO_OLD : code;
}

static int bound(void) {
    TRY(started());
    return current && current->contexts ? OK : bind_to(current ? current - devices : 0);
}

API int hipInit(unsigned flags) { return flags ? BAD_VALUE : started(); }
API int hipGetDeviceCount(int *count) { int code = started(); *count = device_count; return code; }
API int hipDeviceGetByPCIBusId(int *device, const char *bus) { return started() ?: find_bus(device, bus); }
API int hipSetDevice(int n) { return started() ?: bind_to(n); }
API int hipMemGetInfo(size_t *free_bytes, size_t *total) { return bound() ?: memory(free_bytes, total); }

API int hipMalloc(uint64_t *address, size_t size) {
    *address = 0;
    return bound() ?: size ? allocate(address, size) : OK;
}

API int hipMemset(uint64_t address, int value, size_t size) { return bound() ?: touch(address, size); }
API int hipDeviceSynchronize(void) { return bound(); }
API int hipFree(uint64_t address) { return bound() ?: release(address); }
API int hipDeviceReset(void) { return started() ?: destroy(current ? current - devices : 0); }

API int hipDeviceGetPCIBusId(char *out, int size, int n) {
    TRY(started());
    VALID(n);
    snprintf(out, size, "%s", devices[n].bus);
    return OK;
}

API const char *hipGetErrorName(int code) {
    static const char *const names[] = {
        [OK] = "hipSuccess", [BAD_VALUE] = "hipErrorInvalidValue", [OUT_OF_MEMORY] = "hipErrorOutOfMemory",
        [NOT_INITIALIZED] = "hipErrorNotInitialized", [DRIVER_TOO_OLD] = "hipErrorInsufficientDriver",
        [NO_DEVICE] = "hipErrorNoDevice", [BAD_DEVICE] = "hipErrorInvalidDevice"};
    return code >= 0 && code <= BAD_DEVICE && names[code] ? names[code] : "hipErrorUnknown";
}
API const char *hipGetErrorString(int code) { return hipGetErrorName(code); }
