#include "cli/render/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/render/sections/ranks.hpp"
#include "cli/render/sections/sections.hpp"
#include "cli/render/summary.hpp"

namespace memprof::render {
namespace {

bool has_ranks(const Profile& profile) {
  return profile.producer == Producer::exec && profile.runs.size() > 1;
}

class Composer {
 public:
  Composer(Units units, Detail detail) : units_(units), detail_(detail) {}

  Document compose(std::span<const NamedProfile> profiles) {
    std::vector<NamedView> all;
    for (const auto& [name, profile] : profiles) {
      const std::vector<View> views = make_views(profile, units_);
      for (const View& view : has_ranks(profile) ? worst_and_unlike(views) : views)
        all.push_back({.name = name, .view = view});
    }
    several_profiles_ = profiles.size() > 1;
    summarised_ = several_profiles_ || (all.size() > 1 && !has_ranks(profiles[0].profile));
    for (const NamedProfile& one : profiles) add_state(one);
    for (const auto& [name, view] : summarised_ ? std::vector<NamedView>() : all)
      add(view, {doubt_section});
    for (Section& section : summarised_ ? summary_of(all) : Document{}) add(std::move(section));
    if (summarised_ && !several_profiles_) add(notes_section(profiles[0].profile.notes));
    for (std::size_t i = 0; i < all.size(); ++i)
      add_view(all[i], i == 0 || &all[i].view.profile != &all[i - 1].view.profile);
    if (left_out_)
      add({Paragraph{.text = "--details adds each library's settings, and the rest."}});
    return std::move(document_);
  }

 private:
  using Sections = std::initializer_list<Section (*)(const View&)>;

  void add_state(const NamedProfile& one) {
    const Profile& profile = one.profile;
    const std::string where = several_profiles_ ? one.name + ": " : "";
    if (profile.missing_runs > 0) {
      add({Paragraph{.text = fmt::format(
                         "{}INCOMPLETE: the job stopped with {} of its {} runs still to do.", where,
                         profile.missing_runs, profile.missing_runs + std::ssize(profile.runs)),
                     .tone = Tone::warning}});
    } else if (profile.runs.empty()) {
      add({Paragraph{.text = where + "This profile has no runs."}});
    }
  }

  void add_view(const NamedView& named, bool opens_profile) {
    const View& view = named.view;
    if (!summarised_ && opens_profile) {
      add({Paragraph{.text = title_of(view), .tone = Tone::strong}});
    } else {
      add({heading(several_profiles_    ? named.name + ": " + title_of(view)
                   : view.profile.model ? "On " + place_of(view)
                                        : title_of(view))});
    }
    if (summarised_) add(view, {doubt_section});
    add(view, {verdict_section, leak_section, figures_section, lines_section, warnings_section,
               post_mortem_section, trend_section});
    if (opens_profile) add(view, {withheld_section});
    if (!summarised_) add(view, {bars_section});
    add(view, {flame_section});
    if (has_ranks(view.profile) && opens_profile) add(view, {ranks_section});
    Section notes = basis_section(view);
    if (opens_profile && (several_profiles_ || !summarised_)) {
      const Section shared = notes_section(view.profile.notes);
      notes.insert(notes.begin(), shared.begin(), shared.end());
    }
    // What holds for every card stands under the first.
    if (opens_profile) said_.clear();
    std::erase_if(notes, [&](const Block& note) { return is_said(std::get<Paragraph>(note)); });
    add(std::move(notes));
    add(view, {split_section, totals_section, timeline_chart, sweep_section, context_chart,
               fit_advice_section, advice_section, quality_section, speed_section});
    // A profile that was imported before there were stacks has its lines only here.
    const bool by_line = view.profile.producer == Producer::imported;
    if (by_line && !view.first.stacks) add(view, {tensors_section});
    Sections details = {limits_section, roofline_chart, kernels_section, operators_section,
                        speed_advice_section};
    if (detail_ == Detail::brief) {
      left_out_ |= std::ranges::any_of(details, [&](auto part) { return !part(view).empty(); });
      return;
    }
    if (!by_line) add(view, {tensors_section});
    add(view, details);
  }

  bool is_said(const Paragraph& paragraph) { return !said_.insert(paragraph.text).second; }

  void add(const View& view, Sections sections) {
    for (const auto section : sections) add(section(view));
  }

  void add(Section section) {
    std::erase_if(section, [&](const Block& block) {
      const auto* paragraph = std::get_if<Paragraph>(&block);
      if (paragraph == nullptr || !paragraph->aside) return false;
      left_out_ |= detail_ == Detail::brief;
      return detail_ == Detail::brief;
    });
    document_.push_back(std::move(section));
  }

  Units units_;
  Detail detail_;
  bool several_profiles_ = false;
  bool summarised_ = false;
  bool left_out_ = false;
  std::set<std::string> said_;
  Document document_;
};

}  // namespace

Document make_report(std::span<const NamedProfile> profiles, Units units, Detail detail) {
  std::vector<NamedProfile> parts;
  for (const NamedProfile& one : profiles) {
    for (Profile& card : cheapest_cards_first(one.profile))
      parts.push_back({one.name, std::move(card)});
  }
  if (parts.size() == 1 || profiles.size() != 1) return Composer(units, detail).compose(parts);

  std::vector<const Run*> runs;
  runs.reserve(parts.size());
  for (const NamedProfile& part : parts) runs.push_back(&worst_run(part.profile));
  Document document = {cards_section(runs, units)};
  for (const NamedProfile& part : parts) {
    std::ranges::move(Composer(units, detail).compose({&part, 1}), std::back_inserter(document));
    if (detail == Detail::brief) break;
  }
  return document;
}

}  // namespace memprof::render
