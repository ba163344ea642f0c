/* Plays Pyxis: before Slurm runs any task prolog, it moves the task into a mount namespace that lacks
 * the files and folders named in the job's CONTAINER_LACKS, a list with colons. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/types.h>
/* After stdint.h, which it needs. */
#include <slurm/spank.h>

SPANK_PLUGIN(container, 1)

int slurm_spank_task_init_privileged(spank_t spank, int argc, char** argv) {
  (void)argc;
  (void)argv;
  char paths[1024];
  if (spank_getenv(spank, "CONTAINER_LACKS", paths, sizeof paths) != ESPANK_SUCCESS) return 0;
  if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0) return -1;
  for (const char* path = strtok(paths, ":"); path != NULL; path = strtok(NULL, ":")) {
    if (mount("empty", path, "tmpfs", 0, NULL) != 0 && mount("/dev/null", path, NULL, MS_BIND, NULL) != 0) return -1;
  }
  return 0;
}
