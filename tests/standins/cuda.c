/* A stand-in libcuda.so.1, whose device memory is the heap. The lab also builds it against NVIDIA's header. */
#include "scenario.h"

#ifdef REAL_HEADERS
#include <cuda.h>
#undef cuDeviceGetUuid
#else
typedef int CUresult, CUdevice, CUdevice_attribute;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream;
typedef struct { char bytes[16]; } CUuuid;
#endif

enum { INVALID = 1, NO_DEVICE = 100, NO_CONTEXT = 201 };
static int visible[64], count, current = -1, pending_microseconds;

CUresult cuInit(unsigned flags) {
    int code = outcome("cuda_init"), all = number(-1, "cuda_count", number(-1, "count", 0));
    char *setting = getenv("CUDA_VISIBLE_DEVICES");
    if (code) return code;
    count = 0;
    if (!setting) for (; count < all; count++) visible[count] = count;
    for (char *entry = setting ? strtok(strdup(setting), ",") : NULL; entry; entry = strtok(NULL, ",")) {
        if (*entry < '0' || *entry > '9' || atoi(entry) >= all) break;
        visible[count++] = atoi(entry);
    }
    return count ? 0 : NO_DEVICE;
}
CUresult cuDriverGetVersion(int *out) { *out = number(-1, "cuda_version", 0); return 0; }
CUresult cuGetErrorName(CUresult code, const char **out) { *out = "CUDA_ERROR_STANDIN"; return 0; }
CUresult cuDeviceGetCount(int *out) { *out = count; return 0; }
CUresult cuDeviceGet(CUdevice *out, int ordinal) { *out = visible[ordinal]; return 0; }
CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    if (attribute != 75 && attribute != 76) return INVALID;
    *out = number(device, attribute == 75 ? "major" : "minor", 0);
    return 0;
}
CUresult cuDeviceGetUuid(CUuuid *out, CUdevice device) {
    const char *digits = text(device, "uuid") + 4;
    for (int at = 0; at < 16; at++, digits += 2) {
        if (*digits == '-') digits++;
        sscanf(digits, "%2hhx", (unsigned char *)&out->bytes[at]);
    }
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    if (text(-1, "context_marker")) fclose(fopen(text(-1, "context_marker"), "w"));
    /* Above 32 bits, so that a handle passed as an int is noticed. */
    *out = (CUcontext)((1L << 40) + device);
    return number(device, "context_error", 0);
}
CUresult cuCtxSetCurrent(CUcontext context) {
    current = (long)context - (1L << 40);
    return (long)context >> 40 == 1 ? 0 : NO_CONTEXT;
}
CUresult cuCtxSynchronize(void) {
    usleep(pending_microseconds);
    pending_microseconds = 0;
    return current < 0 ? NO_CONTEXT : 0;
}
CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t length) { *out = (CUdeviceptr)calloc(1, length); return 0; }
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t length) { memcpy((void *)to, from, length); return 0; }
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t length) { memcpy(to, (void *)from, length); return 0; }
CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    for (size_t at = 0; at < count; at++) ((unsigned *)to)[at] = value;
    return outcome("memset");
}
/* Only ever timed, so it takes the scenario's time, and touches the two ends. */
CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t length) {
    memcpy((void *)to, (void *)from, 1);
    memcpy((char *)to + length - 1, (char *)from + length - 1, 1);
    pending_microseconds += number(current, "copy_microseconds", 5000);
    return 0;
}
CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    *out = (CUmodule)image;
    return strstr(image, ".entry") ? 0 : INVALID;
}
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    *out = (CUfunction)strstr((const char *)module, name);
    return *out ? 0 : INVALID;
}
/* For the positive, normal numbers that the tests use. */
static float from_half(unsigned short bits) { return (1 + (bits & 1023) / 1024.0f) * (1L << (bits >> 10)) / 32768; }
static CUresult multiply(void **parameters) {
    unsigned short *tile = *(unsigned short **)parameters[0];
    float *start = *(float **)parameters[1], *sum = *(float **)parameters[2];
    for (int cell = 0; cell < 256; cell++) {
        float product = 0;
        for (int at = 0; at < 16; at++) product += from_half(tile[cell / 16 * 16 + at]) * from_half(tile[cell % 16 * 16 + at]);
        sum[cell] = start[cell] + product * *(unsigned *)parameters[3];
    }
    pending_microseconds += number(current, "multiply_microseconds", 80000);
    return number(current, "multiply_error", 0);
}
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    if (!strncmp((const char *)function, "multiply", 8)) return multiply(parameters);
    unsigned *out = *(unsigned **)parameters[0], seed = *(unsigned *)parameters[1];
    for (unsigned at = 0; at < gx * gy * gz * bx * by * bz; at++) out[at] = seed + at + number(current, "miscounts", 0);
    return outcome("kernel");
}
CUresult cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) {
    *out = number(device, "p2p_status", 1) == 0;
    return 0;
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return (long)peer >> 40 == 1 ? 0 : NO_CONTEXT; }
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t length) {
    if (!number((long)from_context - (1L << 40), "drops_copies", 0)) memcpy((void *)to, (void *)from, length);
    return outcome("copy");
}
