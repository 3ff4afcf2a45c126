"""Programs with barriers, groups and messages: guess which signal each wait meets, and prove the guess."""
