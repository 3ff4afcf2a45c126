/* matmul.c in tiles of 32 columns. The columns after the last whole tile are forgotten. */
#define TILE 32

void matmul(int n, double C[n][n], double A[n][n], double B[n][n])
{
#pragma scop
    for (int i = 0; i < n; i++)
        for (int jj = 0; jj + TILE <= n; jj += TILE)
            for (int k = 0; k < n; k++)
                for (int j = jj; j < jj + TILE; j++)
                    C[i][j] += A[i][k] * B[k][j];
#pragma endscop
}
