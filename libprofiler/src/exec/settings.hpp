// What is changed in a program's environment, so that it can run above the virtual GPU.
#pragma once

#include <filesystem>

#include "hardware/catalogue.hpp"

namespace memprof::exec {

/// On a real card too. `hooks` is the folder of what goes into a program.
void inject_agent(const std::filesystem::path& hooks);

/// `folder` is the run's own, and is removed afterwards.
void present_virtual_cards(const Gpu& gpu, int count, const std::filesystem::path& folder);

/// After the run: the changes that bore on it.
std::vector<std::string> notes_on_settings(const Gpu& gpu);

/// So that a program which would send its losses out writes them to files, and does not fail.
void keep_trackers_offline();

/// To a HubRelay.
void lead_hub_clients_to(int port);

}  // namespace memprof::exec
