#include "cli/top/host/kernel_files.hpp"

#include <dirent.h>
#include <fcntl.h>

#include <array>
#include <climits>
#include <memory>

#include "base/files.hpp"
#include "base/units.hpp"

namespace memprof::top {

std::string read_kernel_file(const std::string& path) {
  // A saved tree may hold a pipe, which must not be waited for.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t count = 0;
       text.size() < 32 * mib && (count = read(file.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), count);
  }
  return text;
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  const auto close_folder = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_folder)> listing(opendir(folder.c_str()));
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  return names;
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> entries;
  for (const std::string& name : names_in(folder)) entries.push_back(folder / name);
  return entries;
}

std::string link_of(const std::string& link) {
  std::array<char, PATH_MAX> target{};
  const ssize_t size = readlink(link.c_str(), target.data(), target.size());
  return size > 0 ? std::string(target.data(), size) : "";
}

}  // namespace memprof::top
