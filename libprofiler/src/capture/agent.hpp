// Keeps a Session running for each card of a program under `memprof exec`, and saves what it sees.
// The program's own Profiler takes its place while it runs. Outside `exec` these do nothing.
#pragma once

namespace memprof::capture {
class Session;
}

namespace memprof::capture::agent {

/// On no more than so many of the devices that `exec` names. Only the first call counts.
void start(int most_devices);
void save() noexcept;
/// Stops, and removes its files, since another watcher has the process.
void withdraw() noexcept;

/// Before a Session starts in this slot. If true, `started` and `ended` must follow.
bool make_way(int slot);
/// With null if it could not start.
void started(int slot, Session* session);
void ended(int slot, Session* session);

}  // namespace memprof::capture::agent
