"""Compilation, threads, and every sum across rows."""
