// Replaces a file's text and prints it again, with no shared library that could be stood in for.
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int, char** arguments) {
  constexpr int bytes = 4;
  if (write(creat(arguments[1], 0), "new\n", bytes) != bytes) return 1;
  return sendfile(STDOUT_FILENO, open(arguments[1], O_RDONLY), nullptr, bytes) == bytes ? 0 : 1;
}
