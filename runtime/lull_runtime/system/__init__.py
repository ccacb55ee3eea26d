"""Paths, files, processes, images and text: the operating system is touched here."""
