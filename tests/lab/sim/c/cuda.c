/* SPDX-License-Identifier: GPL-3.0-or-later */
/* A stand-in libcuda.so.1: enough of the driver API to hold memory. */
#include <ctype.h>

#include "runtime.h"

enum { INTEGRATED = 18 };

API int cuInit(unsigned flags) { return flags ? BAD_VALUE : start("nvidia"); }
API int cuDriverGetVersion(int *version) { *version = 13000; return OK; }
API int cuDeviceGetCount(int *count) { READY; *count = device_count; return OK; }
API int cuDeviceGet(int *device, int ordinal) { VALID(ordinal); *device = ordinal; return OK; }
API int cuDeviceGetByPCIBusId(int *device, const char *bus) { return find_bus(device, bus); }
API int cuDeviceGetName(char *out, int size, int n) { VALID(n); snprintf(out, size, "%s", devices[n].name); return OK; }
API int cuDeviceTotalMem_v2(size_t *total, int n) { VALID(n); *total = devices[n].total; return OK; }

API int cuDeviceGetAttribute(int *out, int which, int n) {
    VALID(n);
    *out = which == INTEGRATED && devices[n].unified;
    return OK;
}

API int cuDeviceGetPCIBusId(char *out, int size, int n) {
    VALID(n);
    snprintf(out, size, "%s", devices[n].bus);
    for (; *out; out++) *out = toupper(*out);
    return OK;
}

API int cuDeviceGetUuid_v2(unsigned char *out, int n) {
    VALID(n);
    for (const char *text = devices[n].id + strlen("GPU-"); *text; text += 2) {
        text += *text == '-';
        sscanf(text, "%2hhx", out++);
    }
    return OK;
}

API int cuDevicePrimaryCtxRetain(Device **context, int n) { TRY(retain(n)); *context = &devices[n]; return OK; }

API int cuDevicePrimaryCtxRelease_v2(int n) {
    VALID(n);
    REQUIRE(devices[n].contexts, NO_CONTEXT);
    return --devices[n].contexts ? OK : destroy(n);
}

API int cuCtxSetCurrent(Device *context) {
    READY;
    REQUIRE(!context || (context >= devices && context < devices + device_count), NO_CONTEXT);
    current = context;
    return OK;
}

API int cuCtxSynchronize(void) { BOUND; return OK; }
API int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) { return memory(free_bytes, total); }
API int cuMemAlloc_v2(uint64_t *address, size_t size) { return allocate(address, size); }
API int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t size) { return touch(address, size); }
API int cuMemFree_v2(uint64_t address) { return release(address); }

/* The unsuffixed symbols are the 32-bit ABI: figures saturate, sizes wrap, and addresses lose their upper half. */
API int cuMemGetInfo(unsigned *free_bytes, unsigned *total) {
    size_t wide_free, wide_total;
    TRY(memory(&wide_free, &wide_total));
    *free_bytes = wide_free > UINT32_MAX ? UINT32_MAX : wide_free;
    *total = wide_total > UINT32_MAX ? UINT32_MAX : wide_total;
    return OK;
}

API int cuMemAlloc(unsigned *address, unsigned size) {
    uint64_t wide;
    TRY(allocate(&wide, size));
    *address = wide;
    return OK;
}

API int cuMemsetD8(unsigned address, unsigned char value, unsigned size) { return touch(address, size); }
API int cuMemFree(unsigned address) { BOUND; return BAD_VALUE; }

API int cuGetErrorName(int code, const char **name) {
    static const char *const names[] = {
        [OK] = "CUDA_SUCCESS", [BAD_VALUE] = "CUDA_ERROR_INVALID_VALUE", [OUT_OF_MEMORY] = "CUDA_ERROR_OUT_OF_MEMORY",
        [NOT_INITIALIZED] = "CUDA_ERROR_NOT_INITIALIZED", [NO_DEVICE] = "CUDA_ERROR_NO_DEVICE",
        [BAD_DEVICE] = "CUDA_ERROR_INVALID_DEVICE", [NO_CONTEXT] = "CUDA_ERROR_INVALID_CONTEXT",
        [UNAVAILABLE] = "CUDA_ERROR_DEVICE_UNAVAILABLE", [MISMATCH] = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"};
    *name = code >= 0 && code <= MISMATCH ? names[code] : NULL;
    return *name ? OK : BAD_VALUE;
}
API int cuGetErrorString(int code, const char **text) { return cuGetErrorName(code, text); }
