/* The inner counter is shared among the threads: private(j) is missing. */
void row_sums(int n, int m, double a[n][m], double sums[n])
{
    int i, j;
    double sum;
#pragma omp parallel for private(sum)
    for (i = 0; i < n; i++) {
        sum = 0.0;
        for (j = 0; j < m; j++)
            sum += a[i][j];
        sums[i] = sum;
    }
}
