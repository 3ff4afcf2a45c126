"""Plans for fast Fourier transforms."""
