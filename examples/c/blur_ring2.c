void blur(int n, float x[n + 2], float y[n]) {
  float ring[2];
#pragma scop
  for (int i = 0; i < n + 2; i++) {
    ring[i % 2] = x[i] * x[i];
    if (i >= 2)
      y[i - 2] = ring[(i - 2) % 2] + ring[(i - 1) % 2] + ring[i % 2];
  }
#pragma endscop
}
