/* Reaches libibverbs the way NCCL and plugin hosts do, and prints how many of ten PDs it got.
 * Usage: loader dlvsym|deepbind|PLUGIN */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void (*symbol(void* library, const char* name))(void) {
  void (*function)(void) = NULL;
  *(void**)&function = dlvsym(library, name, "IBVERBS_1.1");
  return function;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const int plain = strcmp(argv[1], "dlvsym") == 0;
  const char* name = plain || strcmp(argv[1], "deepbind") == 0 ? "libibverbs.so.1" : argv[1];
  void* library = dlopen(name, RTLD_NOW | (plain ? 0 : RTLD_DEEPBIND));
  if (library == NULL) return 1;
  void** devices = ((void** (*)(int*))symbol(library, "ibv_get_device_list"))(NULL);
  void* context = ((void* (*)(void*))symbol(library, "ibv_open_device"))(devices[0]);
  int count = 0;
  while (count < 10 && ((void* (*)(void*))symbol(library, "ibv_alloc_pd"))(context) != NULL) ++count;
  printf("%d\n", count);
  return 0;
}
