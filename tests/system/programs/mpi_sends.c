/* Two ranks exchange large messages, each from a new buffer, so that UCX registers memory as it goes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMessages = 8, kBytes = 256 * 1024 };

int main(int argc, char** argv) {
  int rank = 0;
  int intact = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 1; i <= kMessages; ++i) {
    char* buffer = malloc(kBytes);
    memset(buffer, rank == 0 ? i : 0, kBytes);
    if (rank == 0) MPI_Send(buffer, kBytes, MPI_CHAR, 1, i, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(buffer, kBytes, MPI_CHAR, 0, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    intact += buffer[kBytes - 1] == i;
  }
  if (rank == 1) printf("received %d\n", intact);
  return MPI_Finalize();
}
