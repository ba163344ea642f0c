/* Preloaded ahead of the shim. It stops the process after each verbs command that may have made or
 * freed something, so that a test can compare counts at every step of an unmodified program. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <signal.h>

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
  if (result == 0 && !is_query) raise(SIGSTOP);
  pthread_mutex_unlock(&one_at_a_time);
  errno = error;
  return result;
}
