// A program without RDMA: makes as many ioctls as its argument says, of the cheapest kind that succeeds.
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

int main(int argc, char** argv) {
  for (long left = argc > 1 ? atol(argv[1]) : 0; left > 0; --left) {
    if (ioctl(STDOUT_FILENO, FIONCLEX) != 0) return 1;
  }
  return 0;
}
