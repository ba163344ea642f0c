// plugin-host now|lazy LIBRARY: loads it with RTLD_DEEPBIND, and prints the mappings of any libibverbs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

const char* binding(void) { return "global"; }

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  if (dlopen(argv[2], RTLD_DEEPBIND | (strcmp(argv[1], "lazy") == 0 ? RTLD_LAZY : RTLD_NOW)) == NULL) {
    puts(dlerror());
    return 1;
  }
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[4096]; fgets(line, sizeof line, maps) != NULL;) {
    if (strstr(line, "/libibverbs") != NULL) printf("%.4s %s", strchr(line, ' ') + 1, strchr(line, '/'));
  }
  return 0;
}
