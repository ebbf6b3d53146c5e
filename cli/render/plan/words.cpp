#include "cli/render/plan/words.hpp"

#include <fmt/format.h>

#include "cli/render/view.hpp"
#include "profile/names.hpp"

namespace memprof::render {
namespace {

/// Empty on one card.
std::string layout_words(const RunnerOptions& options) {
  std::string words;
  for (const auto& [name, degree] :
       {std::pair("tp", options.tp), {"pp", options.pp}, {"dp", options.dp}}) {
    if (degree > 1) words += fmt::format(" {}{}", name, degree);
  }
  return words + (options.ep ? " ep" : "");
}

}  // namespace

std::vector<Rental> shown_rentals(const Rentals& all) {
  std::vector<Rental> shown = all.results;
  if (all.alternative) shown.push_back(*all.alternative);
  return shown;
}

std::string money(const Rentals& all, double amount) { return money(all.prices.currency, amount); }

std::string load_words(const Rentals& all, double amount) {
  return all.load.users > 0 ? counted(std::llround(amount), "user")
                            : format_figure(amount) + " requests a second";
}

std::string cards_words(const Rental& rental) {
  return fmt::format("{} x {} {}", rental.replicas, rental.gpus(), rental.gpu);
}

std::string setup_words(const Rental& rental) {
  const Workload& w = rental.workload;
  return fmt::format("{}{}{}{}", runtime_of(w.options).name,
                     w.dtype == Dtype::stored ? "" : " " + name_of(w.dtype),
                     w.options.kv_dtype == KvDtype::fp8 ? " kv8" : "", layout_words(w.options));
}

std::string rental_words(const Rentals& all, const Rental& r) {
  const RunnerOptions& options = r.workload.options;
  const std::string layout = layout_words(options);
  const std::string text =
      fmt::format("{} on {} x {}{}{}, {}{}",
                  counted(r.replicas, std::string(runtime_of(options).name) + " server"), r.gpus(),
                  r.gpu, r.replicas > 1 ? " each" : "", layout.empty() ? "" : "," + layout,
                  dtype_words(r.workload.dtype, all.stored_as),
                  options.kv_dtype == KvDtype::fp8 ? ", FP8 cache" : "");
  return r.cost ? fmt::format("{}, {} an hour", text, money(all, r.cost->cost_per_hour)) : text;
}

}  // namespace memprof::render
