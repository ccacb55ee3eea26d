"""The extension API, and the host that loads extensions and drives them."""
