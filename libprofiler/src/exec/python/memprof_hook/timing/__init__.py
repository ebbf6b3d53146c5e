"""What a program launches on the virtual GPU, for C++ to price."""
