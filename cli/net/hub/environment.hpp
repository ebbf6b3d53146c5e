// The Hugging Face settings in the environment, read as huggingface_hub reads them.
#pragma once

#include <filesystem>
#include <string>

namespace memprof::hub {

struct HubEnvironment {
  /// With no slash at its end.
  std::string endpoint;
  std::filesystem::path cache;
  /// Empty when there is none. Never to be printed.
  std::string token;
  bool offline = false;
};

/// Both throw InputError.
HubEnvironment read_environment();
std::string read_endpoint();

}  // namespace memprof::hub
