// Each rank calls work() 1,000 times. With the argument `abort`, rank 0 then ends the job while the
// others wait, so that no rank reaches its profile runtime's exit handler.
#include <mpi.h>
#include <stdio.h>

static int done;

__attribute__((noinline)) void work(void) { done++; }

int main(int argc, char **argv) {
  int rank, total;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int turn = 0; turn < 1000; turn++)
    work();
  MPI_Allreduce(&done, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("total %d\n", total);
  fflush(stdout);
  if (argc > 1) {
    if (rank == 0)
      MPI_Abort(MPI_COMM_WORLD, 7);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
