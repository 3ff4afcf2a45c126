void blur(int n, float x[n + 2], float y[n]) {
  float ring[3];
#pragma scop
  for (int i = 0; i < n + 2; i++) {
    ring[i % 3] = x[i] * x[i];
    if (i >= 2)
      y[i - 2] = ring[(i - 2) % 3] + ring[(i - 1) % 3] + ring[i % 3];
  }
#pragma endscop
}
