/* matmul.c with rows shared among threads, and columns in tiles of 32 and a remainder. */
#define TILE 32

void matmul(int n, double C[n][n], double A[n][n], double B[n][n])
{
#pragma scop
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        int jj;
        for (jj = 0; jj + TILE <= n; jj += TILE)
            for (int k = 0; k < n; k++)
                for (int j = jj; j < jj + TILE; j++)
                    C[i][j] += A[i][k] * B[k][j];
        for (; jj < n; jj++)
            for (int k = 0; k < n; k++)
                C[i][jj] += A[i][k] * B[k][jj];
    }
#pragma endscop
}
