// The YAML files that describe a server: an engine's own config, Kubernetes manifests and Compose
// files.
#pragma once

#include "base/units.hpp"
#include "cli/request/engine_command.hpp"

namespace memprof::cli {

inline constexpr std::int64_t largest_manifest_bytes = 4 * mib;

/// The engine that the file starts. Where it starts several, `service` names the container. No
/// Secret is read. Throws InputError.
EngineCommand read_manifest(const std::string& path, const std::optional<std::string>& service);

/// An engine's config as its arguments, as vLLM's load_config_file makes them. Throws InputError.
Words config_arguments(const std::string& text, const std::string& path, const FlagTable& flags);

}  // namespace memprof::cli
