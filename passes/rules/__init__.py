"""The rules of conversion, in folders by family. No file here imports another."""
