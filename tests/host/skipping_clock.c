// Preloaded into a job, so that a test need not wait as long as the shim does. The clock is ahead by the seconds that
// MockDaemon::skip() has written into the heartbeat's time, so the job never sees a skip without a beat.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int skipping_clock(clockid_t clock, struct timespec* now) __asm__("clock_gettime");

int skipping_clock(clockid_t clock, struct timespec* now) {
  char path[256];
  struct stat heartbeat;
  if (syscall(SYS_clock_gettime, clock, now) != 0) return -1;
  snprintf(path, sizeof path, "%s/pulse", getenv("RDMACG_RUNTIME_DIR"));
  if (stat(path, &heartbeat) == 0) now->tv_sec += heartbeat.st_mtim.tv_sec;
  return 0;
}
