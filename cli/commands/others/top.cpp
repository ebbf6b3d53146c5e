#include "cli/commands/commands.hpp"

#include <set>

#include "base/text.hpp"
#include "cli/commands/others/exporter.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/top/describe.hpp"
#include "cli/top/feed.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/output/csv.hpp"
#include "cli/top/output/snapshot_json.hpp"
#include "cli/top/recorder.hpp"
#include "cli/top/screen/screen.hpp"
#include "cli/top/screen/terminal.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

using top::Seconds;
using top::Snapshot;
using Clock = std::chrono::steady_clock;

/// The longest that a key or a signal waits.
constexpr std::chrono::milliseconds tick(50);

void check(const TopFlags& flags) {
  const Format format = flags.output.format();
  if (format != Format::text && format != Format::json && format != Format::csv) {
    throw InputError("top prints text, json or csv");
  }
  if (flags.duration && (flags.once || flags.list_devices)) {
    throw InputError("--duration does not go with --once or --list-devices");
  }
  if (flags.export_port && (flags.once || flags.list_devices)) {
    throw InputError("--export-port does not go with --once or --list-devices");
  }
  if (flags.list_devices && (flags.pid || flags.record)) {
    throw InputError("--list-devices does not go with --pid or --record");
  }
  std::error_code ignored;
  if (flags.load_log) {
    if (!flags.pid) throw InputError("--load-log needs --pid, to say whose log it is");
    if (!std::filesystem::is_regular_file(*flags.load_log, ignored)) {
      throw InputError("--load-log " + in_quotes(*flags.load_log) + " is not a file");
    }
  }
  if (flags.record && flags.source &&
      std::filesystem::equivalent(*flags.record, *flags.source, ignored)) {
    throw InputError("--record and --source are the same file");
  }
}

top::SamplerOptions sampler_options(const TopFlags& flags) {
  top::SamplerOptions options{.load_log = flags.load_log,
                              .gpu_optional = flags.pid && !flags.backend && !flags.source,
                              .system = !flags.no_system && !flags.list_devices,
                              .processes = !flags.list_devices};
  if (flags.devices || (!flags.list_devices && !flags.pid))
    options.devices = top::choose_devices(flags.devices);
  if (flags.pid) {
    options.pid = top::whole_number(*flags.pid);
    if (!options.pid) throw InputError("--pid " + in_quotes(*flags.pid) + " is not a process id");
  }
  return options;
}

/// What every mode does with the feed: record it, export it, and know when to stop.
class Watch {
 public:
  Watch(const TopFlags& flags, std::unique_ptr<top::Sampler> sampler, Seconds interval)
      : duration_(flags.duration ? parse_time(*flags.duration, "--duration") : Seconds::max()),
        live_(sampler->traits().live),
        recorder_(flags.record ? std::optional(top::Recorder(*flags.record,
                                                             sampler->traits().backend == "demo"))
                               : std::nullopt),
        exporter_(flags.export_port ? std::make_unique<Exporter>(*flags.export_port) : nullptr),
        feed_(std::move(sampler), interval) {
    if (exporter_) notice("Exporting on " + exporter_->url());
  }

  bool live() const { return live_; }
  bool ended() const { return feed_.ended(); }
  bool must_stop() const {
    return interrupted() || (started_ && Clock::now() - *started_ >= duration_);
  }

  std::optional<Snapshot> next() {
    std::optional<Snapshot> snapshot = feed_.next(tick);
    if (!snapshot) return {};
    if (!started_) started_ = Clock::now();
    if (recorder_) recorder_->write(*snapshot);
    if (exporter_) exporter_->publish(*snapshot);
    return snapshot;
  }

 private:
  Seconds duration_;
  bool live_;
  std::optional<Clock::time_point> started_;
  std::optional<top::Recorder> recorder_;
  std::unique_ptr<Exporter> exporter_;
  top::Feed feed_;
};

void print_once(const TopFlags& flags, Watch& watch) {
  std::optional<Snapshot> last;
  Snapshot all;
  while (!watch.ended() && !(last && watch.live())) {
    if (interrupted()) return;
    std::optional<Snapshot> snapshot = watch.next();
    if (!snapshot) continue;
    for (const std::string& warning : snapshot->warnings) all.warn(warning);
    last = std::move(snapshot);
  }
  if (!last) return;
  if (flags.pid && last->processes.empty()) {
    throw InputError("process " + *flags.pid + " is not in the log's last sample");
  }
  last->warnings = all.warnings;
  for (const std::string& warning : last->warnings) notice("warning: " + warning);
  const top::CsvRows rows = flags.pid ? top::CsvRows::processes : top::CsvRows::gpus;
  if (flags.output.format() == Format::json) {
    print(top::to_readable_json(*last));
  } else if (flags.output.format() == Format::csv) {
    print(top::csv_header(rows) + top::csv_rows(*last, rows));
  } else if (flags.list_devices) {
    print(top::describe_devices(*last, flags.output.units()));
  } else {
    print(top::describe_snapshot(*last, flags.pid.has_value(), flags.output.units()));
  }
}

void stream(const TopFlags& flags, Watch& watch) {
  const top::CsvRows rows = flags.pid ? top::CsvRows::processes : top::CsvRows::gpus;
  std::string header = top::csv_header(rows);
  std::set<std::string> said;
  // An export keeps a log's last sample, as the screen does.
  while ((!watch.ended() || flags.export_port) && !watch.must_stop()) {
    const std::optional<Snapshot> snapshot = watch.next();
    if (!snapshot) continue;
    std::set<std::string> problems(snapshot->warnings.begin(), snapshot->warnings.end());
    for (const top::Gpu& gpu : snapshot->gpus) {
      // Without its count of seconds, so that one hang is reported once.
      if (!gpu.stale_reason) continue;
      problems.insert(top::gpu_title(gpu) +
                      " is stale: " + std::string(top::before(*gpu.stale_reason, " for ")));
    }
    for (const std::string& problem : problems) {
      if (!said.contains(problem)) notice("warning: " + problem);
    }
    said = std::move(problems);
    if (flags.output.format() == Format::json) {
      print(top::to_json_line(*snapshot));
    } else if (flags.output.format() == Format::csv) {
      print(std::exchange(header, "") + top::csv_rows(*snapshot, rows));
    } else if (!flags.record && !flags.export_port) {
      print(top::describe_snapshot(*snapshot, flags.pid.has_value(), flags.output.units()));
      print("\n");
    }
  }
}

void show(const TopFlags& flags, Watch& watch, Seconds interval) {
  top::Screen screen({.units = flags.output.units(),
                      .one_process = flags.pid.has_value(),
                      .recording = flags.record.has_value(),
                      .interval_s = interval.count()});
  // A source that is missing says so before the screen is taken over.
  std::optional<Snapshot> snapshot;
  for (int ticks = 0; ticks < 10 && !snapshot; ++ticks) snapshot = watch.next();
  top::Terminal terminal;
  Clock::time_point drawn_at;
  for (bool changed = true; !watch.must_stop(); snapshot = watch.next()) {
    changed = changed || snapshot || (watch.ended() && !screen.ended());
    if (snapshot) screen.add(std::move(*snapshot));
    if (watch.ended()) screen.end();
    while (const std::optional<top::Key> key = terminal.read_key()) {
      if (!screen.press(*key)) return;
      changed = true;
    }
    if (!changed || Clock::now() - drawn_at < tick) continue;
    top::Canvas canvas = terminal.blank_canvas();
    screen.draw(canvas);
    terminal.show(canvas);
    drawn_at = Clock::now();
    changed = false;
  }
}

}  // namespace

int top_command(const TopFlags& flags) {
  check(flags);
  const bool text = flags.output.format() == Format::text;
  const bool single = flags.once || flags.list_devices;
  const bool on_screen = text && !single && top::Terminal::is_usable();
  const bool once =
      single || (text && !on_screen && !flags.record && !flags.duration && !flags.export_port);
  const Seconds interval = parse_time(flags.interval.value_or(once ? "0.25" : "1"), "--interval");

  std::unique_ptr<top::Source> source =
      top::choose_source(flags.backend, flags.source, flags.demo, interval, !flags.no_host);
  if (flags.load_log && !source->traits().local) {
    throw InputError(
        "--load-log is for a process on this machine, and not for a log or another host");
  }
  // A log is played at the interval on screen or for an export, and read straight through
  // otherwise.
  const Seconds pace =
      source->traits().live || on_screen || flags.export_port ? interval : Seconds(0);
  top::SamplerOptions options = sampler_options(flags);
  if (on_screen) options.patience = std::chrono::milliseconds(200);
  catch_interrupts();
  Watch watch(flags, std::make_unique<top::Sampler>(std::move(source), std::move(options)), pace);
  if (on_screen) {
    show(flags, watch, interval);
  } else if (once) {
    print_once(flags, watch);
  } else {
    stream(flags, watch);
  }
  return 0;
}

}  // namespace memprof::cli
