/* A stand-in for NVIDIA's driver libraries: built once as NVML and once, with -DCUDA, as libcuda.
 *
 * FAKE_GPUS    capabilities like "6.1,12.0"; "lost" is a GPU that has fallen off the bus
 * FAKE_DRIVER  the CUDA version, like 12080
 * FAKE_NVML, FAKE_CUDA  "hang", "crash", or the error code that initialising gives
 * FAKE_LOG     a file that gets a line each time NVML is initialised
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
#else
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
  return *handle = index + 1, strncmp(gpu(index), "lost", 4) ? 0 : 15;
}
int nvmlDeviceGetName(long handle, char *buffer, unsigned size) { return name(handle - 1, buffer, size); }
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
  return capability(handle - 1, major, minor) ? 0 : 3;
}
#endif
