"""Plays recorded runs back: to reproduce one, or to compare two versions over many."""
