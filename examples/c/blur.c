void blur(int n, float x[n + 2], float y[n]) {
  float t[n + 2];
#pragma scop
  for (int i = 0; i < n + 2; i++)
    t[i] = x[i] * x[i];
  for (int i = 0; i < n; i++)
    y[i] = t[i] + t[i + 1] + t[i + 2];
#pragma endscop
}
