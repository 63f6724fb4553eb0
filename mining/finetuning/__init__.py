"""Training a backbone's last blocks on a collection's fit images."""
