/* A stand-in for NVIDIA's driver libraries: built once as NVML and once, with -DCUDA, as libcuda.
 *
 * FAKE_GPUS    capabilities like "6.1,12.0"; "lost" is a GPU that has fallen off the bus
 *              and "denied" one that NVML may not open
 * FAKE_DRIVER  the CUDA version, like 12080
 * FAKE_NVML, FAKE_CUDA  "hang", "crash", or the error code that initialising gives
 * FAKE_LOG     a file that gets a line each time NVML is initialised
 * FAKE_LOADS   a file that says what becomes of each fatbin, in lines of "CRC32 FATE". A fate is
 *              "ran", "idle" (it launches and writes nothing), "fault" (it spoils the context),
 *              "hang", "crash", or the error code that loading gives. The default is 209.
 * FAKE_BUSY    the index of a GPU on which no context can be made
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

static int initialise(const char *name) {
  while (!strcmp(setting(name), "hang")) pause();
  if (!strcmp(setting(name), "crash")) abort();
  return atoi(setting(name));
}

static const char *gpu(long index) {
  const char *at = setting("FAKE_GPUS");
  while (at && index--) at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL;
  return at && *at ? at : NULL;
}

static int count(void) {
  int n = 0;
  while (gpu(n)) n++;
  return n;
}

static int capability(long index, int *major, int *minor) {
  return sscanf(gpu(index), "%d.%d", major, minor) == 2;
}

static int name(long index, char *buffer, int size) {
  int major = 0, minor = 0;
  capability(index, &major, &minor);
  snprintf(buffer, size, "Fake GPU %d%d", major, minor);
  if (*setting("FAKE_NAME")) snprintf(buffer, size, "%s", setting("FAKE_NAME"));
  return 0;
}

#ifdef CUDA
int cuInit(unsigned flags) {
  int status = initialise("FAKE_CUDA");
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  int hidden = visible && (!*visible || *visible == '-');
  return status ? status : count() && !hidden ? 0 : 100;
}
int cuDriverGetVersion(int *version) { return *version = atoi(setting("FAKE_DRIVER")), 0; }
int cuDeviceGetCount(int *n) { return *n = count(), 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *buffer, int size, int device) { return name(device, buffer, size); }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int major, minor;
  if (!capability(device, &major, &minor)) return 999;
  return *value = attribute == 75 ? major : minor, 0;
}

static char fate[16];
static int context_error;

/* A fatbin's header has its own size at byte 6, and that of the rest at byte 8. */
static unsigned checksum(const unsigned char *fatbin) {
  unsigned long size = *(unsigned short *)(fatbin + 6) + *(unsigned long *)(fatbin + 8);
  unsigned crc = ~0u;
  while (size--) {
    crc ^= *fatbin++;
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc;
}

static void find_fate(const unsigned char *fatbin) {
  FILE *table = fopen(setting("FAKE_LOADS"), "r");
  unsigned wanted = checksum(fatbin), crc;
  char listed[sizeof fate];
  strcpy(fate, "209");
  while (table && fscanf(table, "%u %15s", &crc, listed) == 2)
    if (crc == wanted) strcpy(fate, listed);
  if (table) fclose(table);
}

int cuGetErrorName(int error, const char **text) {
  switch (error) {
    case 46: return *text = "CUDA_ERROR_DEVICE_UNAVAILABLE", 0;
    case 100: return *text = "CUDA_ERROR_NO_DEVICE", 0;
    case 209: return *text = "CUDA_ERROR_NO_BINARY_FOR_GPU", 0;
    case 222: return *text = "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", 0;
    case 700: return *text = "CUDA_ERROR_ILLEGAL_ADDRESS", 0;
    default: return *text = NULL, 1;
  }
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
  return *context = fate, *setting("FAKE_BUSY") && atoi(setting("FAKE_BUSY")) == device ? 46 : 0;
}
int cuCtxSetCurrent(void *context) { return context == fate ? 0 : 201; }
int cuCtxSynchronize(void) { return context_error; }
int cuMemAlloc_v2(void **memory, size_t size) { return *memory = malloc(size), 0; }
int cuMemsetD32_v2(unsigned *memory, unsigned value, size_t words) {
  while (words--) memory[words] = value;
  return 0;
}
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuModuleLoadData(void **module, const void *fatbin) {
  if (context_error) return context_error;
  find_fate(fatbin);
  while (!strcmp(fate, "hang")) pause();
  if (!strcmp(fate, "crash")) abort();
  return *module = fate, atoi(fate);
}
int cuModuleUnload(void *module) { return module == fate ? 0 : 400; }
int cuModuleGetFunction(void **kernel, void *module, const char *symbol) {
  return *kernel = module, strcmp(symbol, "answer") ? 500 : 0;
}
int cuLaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream,
                   void **parameters, void **extra) {
  if (!strcmp(fate, "fault")) context_error = 700;
  if (!strcmp(fate, "ran")) **(int **)parameters[0] = 42;
  return kernel == fate ? 0 : 400;
}
#else
int nvmlSystemGetDriverVersion(char *buffer, unsigned size) { return snprintf(buffer, size, "580.0.1"), 0; }
int nvmlInitWithFlags(unsigned flags) {
  FILE *log = fopen(setting("FAKE_LOG"), "a");
  if (log) fputs("nvmlInit\n", log), fclose(log);
  return initialise("FAKE_NVML");
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "fake error"; }
int nvmlSystemGetCudaDriverVersion(int *version) { return *version = atoi(setting("FAKE_DRIVER")), 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return nvmlSystemGetCudaDriverVersion(version); }
int nvmlDeviceGetCount_v2(unsigned *n) { return *n = count(), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
  if (!strncmp(gpu(index), "denied", 6)) return 4;
  return *handle = index + 1, strncmp(gpu(index), "lost", 4) ? 0 : 15;
}
int nvmlDeviceGetName(long handle, char *buffer, unsigned size) { return name(handle - 1, buffer, size); }
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
  return capability(handle - 1, major, minor) ? 0 : 3;
}
#endif
