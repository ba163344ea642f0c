/* Preloaded ahead of the shim. After each verbs command that may have made or freed something, it
 * makes the folder $STEP_FLAG and waits for the test to remove it, so that the test can compare
 * counts at every step of an unmodified program. SIGSTOP would disturb the program's other threads. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, void* argument) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
  int (*next)(int, unsigned long, void*) = NULL;
  *(void**)&next = dlsym(RTLD_NEXT, "ioctl");
  if (request != RDMA_VERBS_IOCTL) return next(fd, request, argument);

  pthread_mutex_lock(&one_at_a_time);
  const int result = next(fd, request, argument);
  const int error = errno;
  const struct ib_uverbs_ioctl_hdr* header = argument;
  const int is_query = header->object_id == 0 && header->method_id != 0 && header->method_id != 3;
  const char* flag = getenv("STEP_FLAG");
  if (result == 0 && !is_query && mkdir(flag, 0700) == 0) {
    while (access(flag, F_OK) == 0) usleep(2000);
  }
  pthread_mutex_unlock(&one_at_a_time);
  errno = error;
  return result;
}
