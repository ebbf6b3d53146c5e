#include "capture/agent.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>

#include "capture/session.hpp"
#include "exec/environment.hpp"
#include "memprof/export.hpp"

namespace memprof::capture::agent {
namespace {

constexpr std::chrono::milliseconds save_interval{500};

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : 0;
}

class Agent {
 public:
  explicit Agent(const char* folder)
      : stem_(std::string(folder) + "/" + std::to_string(getpid())) {}

  bool is_inherited() const { return getpid() != owner_; }

  void begin(int first_device, int count) {
    const std::scoped_lock lock(mutex_);
    for (int device = first_device; device < first_device + count; ++device) watch(device);
    if (cards_[first_device].current == nullptr) return;
    std::ofstream(stem_ + ".watched").flush();
    std::thread([this] {
      const auto ending = std::filesystem::path(stem_).replace_filename(exec_ending_name);
      while (access(ending.c_str(), F_OK) != 0 && !has_ended_) {
        std::this_thread::sleep_for(save_interval);
        save();
      }
      end();
    }).detach();
  }

  bool save() noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      bool has_saved = false;
      for (const auto& [device, card] : cards_) {
        if (card.current == nullptr || has_ended_) continue;
        Profile profile = card.current->snapshot();
        profile.runs[0].device.index = device;
        profile.save(stretch_path(card.stretch));
        has_saved = true;
      }
      return has_saved;
    } catch (const std::exception& error) {
      std::ofstream(stem_ + ".note") << error.what();
      return false;
    }
  }

  void end() {
    const std::scoped_lock lock(mutex_);
    if (save()) std::ofstream(stem_ + ".done").flush();
    has_ended_ = true;
  }

  void withdraw() {
    const std::scoped_lock lock(mutex_);
    if (has_ended_.exchange(true)) return;
    for (int stretch = 0; stretch < stretches_; ++stretch) unlink(stretch_path(stretch).c_str());
  }

  bool make_way(int device) {
    const std::scoped_lock lock(mutex_);
    const auto card = cards_.find(device);
    if (card == cards_.end() || !card->second.own) return false;
    save();
    card->second = {};
    return true;
  }

  void started(int device, Session* session) {
    const std::scoped_lock lock(mutex_);
    cards_[device] = {.current = session, .stretch = stretches_++};
    if (session == nullptr) watch(device);
  }

  void ended(int device, Session* session) {
    const std::scoped_lock lock(mutex_);
    if (session != cards_[device].current) return;
    save();
    watch(device);
  }

 private:
  struct Card {
    std::unique_ptr<Session> own;
    /// Our own, or the program's.
    Session* current = nullptr;
    int stretch = 0;
  };

  std::string stretch_path(int stretch) const {
    return stem_ + "." + std::to_string(stretch) + ".json";
  }

  void watch(int device) {
    Card& card = cards_[device] = {.stretch = stretches_++};
    try {
      const SessionOptions options{.stacks = number_in(exec_no_stacks_variable) == 0};
      card.own = std::make_unique<Session>(options, make_agent_backend(device));
      card.current = card.own.get();
    } catch (const std::exception& error) {
      std::ofstream(stem_ + ".note") << error.what();
    }
  }

  pid_t owner_ = getpid();
  std::string stem_;
  std::recursive_mutex mutex_;
  std::map<int, Card> cards_;
  int stretches_ = 0;
  std::atomic<bool> has_ended_ = false;
};

/// Never destroyed, since its thread runs until the process ends.
constinit std::atomic<Agent*> instance = nullptr;

/// Null also in a forked child.
Agent* running() {
  Agent* agent = instance;
  return agent != nullptr && !agent->is_inherited() ? agent : nullptr;
}

}  // namespace

void start(int most_devices) {
  const char* folder = std::getenv(exec_folder_variable);
  if (folder == nullptr || running() != nullptr) return;
  auto* agent = new Agent(folder);
  instance = agent;
  agent->begin(number_in(exec_device_variable),
               std::clamp(number_in(exec_count_variable), 1, most_devices));
}

void save() noexcept {
  if (Agent* agent = running()) agent->save();
}

void withdraw() noexcept {
  if (Agent* agent = running()) agent->withdraw();
}

bool make_way(int slot) {
  Agent* agent = running();
  return agent != nullptr && agent->make_way(slot);
}

void started(int slot, Session* session) { running()->started(slot, session); }

void ended(int slot, Session* session) { running()->ended(slot, session); }

extern "C" MEMPROF_API void memprof_end_agent() {
  if (Agent* agent = running()) agent->end();
}

}  // namespace memprof::capture::agent
