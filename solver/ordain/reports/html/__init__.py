"""Results as web pages that need nothing but themselves."""
