// Words a frame as a profile holds it: whose it is, its file without this machine's folders, and
// its text.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "memprof/stacks.hpp"

namespace memprof {

/// The Git repository around the working folder, or else that folder.
std::filesystem::path project_folder();

/// Each takes a frame with its file's whole path, and is unset for one that tells a reader nothing.
/// With an empty `project`, the frame is of another machine, and no file is read.
std::optional<Frame> python_frame(Frame frame, const std::filesystem::path& project);
/// Its function is demangled. Without a line, its file is that of the binary.
std::optional<Frame> native_frame(Frame frame, const std::filesystem::path& project);

}  // namespace memprof
