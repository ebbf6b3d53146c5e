#include "hardware/curves.hpp"
#include "profile/runs.hpp"

#include <algorithm>
#include <cmath>

#include "base/json_fields.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
namespace {

constexpr const char* plain_product = "product.half";

/// No network was measured. Machines with NVLink are rented with 400 Gb/s for each of their GPUs.
constexpr double fabric_gigabits = 3200;
constexpr double ethernet_gigabits = 100;
constexpr double network_latency_ms = 0.02;

/// A card of curves.json. Each curve is microseconds, GB/s, TFLOP/s and the overlap.
struct Fitted {
  Gpu gpu;
  std::map<std::string, std::vector<double>> curves;
};

void describe(auto& f, Fitted& card) {
  f.required("name", card.gpu.name);
  f.required("key", card.gpu.key);
  f.required("compute_capability", card.gpu.compute_capability);
  f.required("multiprocessors", card.gpu.multiprocessors);
  f.required("bandwidth_gb_per_s", card.gpu.bandwidth_gb_per_s);
  f.required("fp16_tflops", card.gpu.fp16_tflops);
  f.always("fp32_tflops", card.gpu.fp32_tflops);
  f.required("curves", card.curves);
}

const std::vector<Fitted>& fitted_cards() {
  // Never destroyed: Python's hook saves while the process exits.
  static const auto* const cards = new std::vector(from_json_value<std::vector<Fitted>>(parse_json(
#include "embedded/curves.json.inc"
      )["cards"]));
  return *cards;
}

bool has_nvlink(const Gpu& gpu) {
  return virtual_gpu::has_nvlink(gpu.compute_capability, gpu.name);
}

/// The kind of chip counts most, then its generation, then its balance of arithmetic and memory.
double distance(const Gpu& gpu, const Gpu& other) {
  if (gpu.key == other.key) return 0;
  const auto apart = [](double a, double b) { return std::abs(std::log(a / b)); };
  const auto has_hbm = [](const Gpu& card) {
    return has_nvlink({.compute_capability = card.compute_capability});
  };
  return (has_hbm(gpu) != has_hbm(other) ? 10 : 0) +
         (gpu.compute_capability != other.compute_capability ? 1 : 0) +
         apart(static_cast<double>(gpu.compute_capability),
               static_cast<double>(other.compute_capability)) +
         0.1 * apart(gpu.bandwidth_gb_per_s, other.bandwidth_gb_per_s) +
         0.4 * apart(gpu.fp16_tflops / static_cast<double>(gpu.multiprocessors),
                     other.fp16_tflops / static_cast<double>(other.multiprocessors)) +
         0.2 * apart(gpu.fp16_tflops / gpu.bandwidth_gb_per_s,
                     other.fp16_tflops / other.bandwidth_gb_per_s);
}

Curve scaled(const std::vector<double>& fit, double traffic, double arithmetic) {
  return {.latency_ms = fit.at(0) / 1e3,
          .bytes_per_ms = fit.at(1) * 1e6 * traffic,
          .flops_per_ms = fit.at(2) * 1e9 * arithmetic,
          .overlap = fit.at(3)};
}

/// A sibling's curve, moved by what its kind depends on.
Curve borrow(const std::string& kind, const Fitted& from, const Gpu& gpu, const Curve& product) {
  const std::vector<double>& fit = from.curves.at(kind);
  if (kind.starts_with("all_reduce")) return scaled(fit, 1, 1);
  const double listed = gpu.bandwidth_gb_per_s / from.gpu.bandwidth_gb_per_s;
  const double cores =
      static_cast<double>(gpu.multiprocessors) / static_cast<double>(from.gpu.multiprocessors);
  if (kind.starts_with("elementwise")) return scaled(fit, listed, cores);
  const Curve theirs = scaled(from.curves.at(plain_product), 1, 1);
  if (kind == "product.fp32") return scaled(fit, listed, gpu.fp32_tflops / from.gpu.fp32_tflops);
  Curve curve = scaled(fit, listed, product.flops_per_ms / theirs.flops_per_ms);
  if (kind.ends_with("_weights") && kind.starts_with("product")) {
    curve.latency_ms = product.latency_ms;
    curve.bytes_per_ms = fit.at(1) * 1e6 * product.bytes_per_ms / theirs.bytes_per_ms;
  }
  return curve;
}

/// NCCL reduces within each machine, and then passes the sums round a ring of machines.
void add_network(CardCurves& curves, std::int64_t machines) {
  const double gigabits = has_nvlink(curves.gpu) ? fabric_gigabits : ethernet_gigabits;
  const double passed = 2 - 2 / static_cast<double>(machines);
  Curve across = curves.by_kind.at("all_reduce.nccl.8");
  across.latency_ms += network_latency_ms;
  across.bytes_per_ms = 1 / (1 / across.bytes_per_ms + passed / (gigabits * 1e6 / 8));
  for (auto& [kind, curve] : curves.by_kind) {
    if (kind.starts_with("all_reduce")) curve = across;
  }
  curves.link += " and a network of " + std::to_string(std::llround(gigabits)) + " Gb/s";
}

}  // namespace

double Curve::ms(double bytes, double flops) const {
  return latency_ms +
         std::pow(std::pow(bytes / bytes_per_ms, overlap) + std::pow(flops / flops_per_ms, overlap),
                  1 / overlap);
}

CardCurves curves_of(const Gpu& gpu, std::int64_t ranks) {
  const bool is_linked = has_nvlink(gpu);
  std::vector<const Fitted*> nearest;
  for (const Fitted& card : fitted_cards()) nearest.push_back(&card);
  std::ranges::sort(nearest, {}, [&](const Fitted* card) { return distance(gpu, card->gpu); });

  const Gpu& twin = nearest[0]->gpu;
  const Curve product =
      scaled(nearest[0]->curves.at(plain_product), gpu.bandwidth_gb_per_s / twin.bandwidth_gb_per_s,
             gpu.fp16_tflops / twin.fp16_tflops);
  CardCurves curves{.gpu = gpu,
                    .sibling = twin.key == gpu.key ? "" : twin.name,
                    .link = is_linked ? "NVLink" : "PCIe",
                    .by_kind = {{plain_product, product}}};
  for (const Fitted* card : nearest) {
    for (const auto& [kind, fit] : card->curves) {
      if (kind.starts_with("all_reduce") && has_nvlink(card->gpu) != is_linked) continue;
      if (!curves.by_kind.contains(kind)) curves.by_kind[kind] = borrow(kind, *card, gpu, product);
    }
  }
  if (ranks > gpus_in_a_machine) add_network(curves, machines_for(ranks));
  return curves;
}

}  // namespace memprof
