// The four regions of the `cms` preset for 2017 in compiled RDataFrame, with Vary for the jet-energy sources.
//
// cms_regions WARM_UP_FILE FILE SELECTION MIN_JET_PT MAX_MET PASS_COUNT CORRECTION_FILE [SOURCE ...]
//
// SELECTION is `preset`, or `functions` for the simpler selection of higgsjet.presets.cms_columns. A SOURCE is a
// relative shift, or a name in CORRECTION_FILE. The output is JSON: the CPU seconds of each pass, the sum of all
// generator weights, and that of each variation and region.
#include <TH1D.h>
#include <correction.h>

#include <ROOT/RDFHelpers.hxx>
#include <ROOT/RDataFrame.hxx>
#include <algorithm>
#include <complex>
#include <cstdio>
#include <ctime>
#include <numbers>

namespace {

using ROOT::RVec;
using ROOT::RDF::RNode;
using Floats = const ROOT::RVecF &;
using Ints = const ROOT::RVecI &;
using Bools = const ROOT::RVecB &;
using std::numbers::pi;

enum Region { kNoRegion = -1, kGluonFusion, kVbfLow, kVbfHigh, kTop, kRegionCount };
constexpr int kMassBinCount = 23;
constexpr double kMinMass = 40;
constexpr double kMaxMass = 201;
constexpr double kMinCandidatePt = 400;
constexpr double kMaxTableShift = 0.05;  // no source in CMS's tables shifts a central jet of 400 GeV by more

struct Direction {
  double eta = 0;
  double phi = 0;
};

double ComputeDeltaPhi(Direction a, Direction b) { return pi - std::abs(pi - std::abs(a.phi - b.phi)); }

bool IsSeparated(Direction a, Direction b, double radius) {
  return std::pow(a.eta - b.eta, 2) + std::pow(ComputeDeltaPhi(a, b), 2) > radius * radius;
}

struct FourMomentum {
  double x = 0, y = 0, z = 0, energy = 0;

  void Add(double pt, Direction direction, double mass) {
    double pz = pt * std::sinh(direction.eta);
    x += pt * std::cos(direction.phi);
    y += pt * std::sin(direction.phi);
    z += pz;
    energy += std::sqrt(pt * pt + pz * pz + mass * mass);
  }

  double ComputeMass() const { return std::sqrt(std::max(energy * energy - x * x - y * y - z * z, 0.0)); }
};

struct LargeJet {
  double pt, softdrop_mass, log_mass, n2, score;
  Direction direction;
};

struct SmallJet {
  double pt, mass;
  Direction direction;
  std::complex<double> transverse_momentum;
  bool is_identified, is_b_tagged;
};

// What remains of the leptons after the vetoes: no muon for the signal regions, or one for the top region.
struct LeptonSummary {
  bool is_vetoed = false;
  bool has_muon = false;
  Direction muon;
};

// Variation 0 is the nominal one, 2k + 1 is source k up, and 2k + 2 is source k down.
class EnergySources {
 public:
  EnergySources(const std::string &correction_path, const std::vector<std::string> &names) : size_(names.size()) {
    if (names.empty() || std::isdigit(names[0][0])) {
      for (auto &name : names) flat_shifts_.push_back(std::stod(name));
      return;
    }
    auto corrections = correction::CorrectionSet::from_file(correction_path);
    for (auto &name : names) tables_.push_back(corrections->at(name));
  }

  int GetVariationCount() const { return 2 * size_; }

  double GetMaxShift() const {
    if (!tables_.empty()) return kMaxTableShift;
    return flat_shifts_.empty() ? 0 : std::ranges::max(flat_shifts_);
  }

  // Returns each table's relative uncertainty for each jet. Flat shifts need none.
  template <typename Jet>
  RVec<double> EvaluateTables(const RVec<Jet> &jets) const {
    RVec<double> shifts;
    if (tables_.empty()) return shifts;
    shifts.reserve(jets.size() * size_);
    std::vector<correction::Variable::Type> inputs(2);
    for (auto &jet : jets) {
      inputs[0] = std::clamp(jet.direction.eta, -5.39, 5.39);
      inputs[1] = std::clamp(jet.pt, 9.0, 6537.0);
      for (auto &table : tables_) shifts.push_back(table->evaluate(inputs));
    }
    return shifts;
  }

  double GetFactor(const RVec<double> &table_shifts, size_t jet_index, int variation) const {
    if (variation == 0) return 1;
    int source = (variation - 1) / 2;
    double shift = tables_.empty() ? flat_shifts_[source] : table_shifts[jet_index * size_ + source];
    return variation % 2 ? 1 + shift : 1 - shift;
  }

 private:
  size_t size_;
  std::vector<double> flat_shifts_;
  std::vector<correction::Correction::Ref> tables_;
};

struct Settings {
  std::string path;
  bool is_preset;
  double min_jet_pt, max_met;
  EnergySources sources;
};

// The N highest entries by pT that have been offered, in descending order.
template <size_t N>
struct LeadingJets {
  std::array<double, N + 1> pt;
  std::array<size_t, N + 1> index;
  size_t size = 0;

  void Offer(double new_pt, size_t new_index) {
    size_t position = size;
    for (; position > 0 && pt[position - 1] < new_pt; --position) {
      pt[position] = pt[position - 1];
      index[position] = index[position - 1];
    }
    pt[position] = new_pt;
    index[position] = new_index;
    size = std::min(size + 1, N);
  }
};

RNode ApplyFlags(RNode node, bool is_preset) {
  auto all = [](auto... flags) { return (flags && ...); };
  auto any = [](auto... flags) { return (flags || ...); };
  using B = bool;
  if (!is_preset) {
    return node.Filter(std::function<B(B)>(all), {"Flag_goodVertices"})
        .Define("jet_trigger", std::function<B(B, B)>(any), {"HLT_PFJet500", "HLT_AK8PFJet400_TrimMass30"})
        .Alias("muon_trigger", "HLT_Mu50");
  }
  return node
      .Filter(std::function<B(B, B, B, B, B, B, B, B, B)>(all),
              {"Flag_goodVertices", "Flag_globalSuperTightHalo2016Filter", "Flag_HBHENoiseFilter",
               "Flag_HBHENoiseIsoFilter", "Flag_EcalDeadCellTriggerPrimitiveFilter", "Flag_BadPFMuonFilter",
               "Flag_BadPFMuonDzFilter", "Flag_eeBadScFilter", "Flag_ecalBadCalibFilter"})
      .Define("jet_trigger", std::function<B(B, B, B, B, B, B)>(any),
              {"HLT_PFHT1050", "HLT_PFJet500", "HLT_AK8PFJet500", "HLT_AK8PFJet400_TrimMass30",
               "HLT_AK8PFHT800_TrimMass50", "HLT_AK8PFJet330_PFAK8BTagCSV_p17"})
      .Define("muon_trigger", std::function<B(B, B, B)>(any), {"HLT_Mu50", "HLT_OldMu100", "HLT_TkMu100"});
}

RVec<double> ComputeSubjetMasses(Floats stored_mass, Floats raw_factor, Ints first_index, Ints second_index, Floats pt,
                                 Floats eta, Floats phi, Floats mass, Floats subjet_raw_factor) {
  RVec<double> masses(stored_mass.size());
  for (size_t i = 0; i < masses.size(); ++i) {
    FourMomentum sum;
    for (int j : {first_index[i], second_index[i]}) {
      if (j < 0) continue;
      double scale = 1.0 - subjet_raw_factor[j];
      sum.Add(scale * pt[j], {eta[j], phi[j]}, scale * mass[j]);
    }
    masses[i] = (first_index[i] < 0 ? stored_mass[i] : sum.ComputeMass()) / (1.0 - raw_factor[i]);
  }
  return masses;
}

RNode DefineLargeJets(RNode node, bool is_preset) {
  if (is_preset) {
    node = node.Define("masses", ComputeSubjetMasses,
                       {"FatJet_msoftdrop", "FatJet_rawFactor", "FatJet_subJetIdx1", "FatJet_subJetIdx2", "SubJet_pt",
                        "SubJet_eta", "SubJet_phi", "SubJet_mass", "SubJet_rawFactor"});
  } else {
    node = node.Define("masses", [](Floats mass) { return RVec<double>(mass); }, {"FatJet_msoftdrop"});
  }
  auto select_jets = [](Floats pt, Floats eta, Floats phi, const RVec<double> &mass, Floats n2, Floats score, Ints id) {
    RVec<LargeJet> jets;
    for (size_t i = 0; i < pt.size(); ++i) {
      if (std::abs(eta[i]) >= 2.5 || id[i] < 2) continue;
      jets.push_back({pt[i], mass[i], std::log(std::max(mass[i], 1.0)), n2[i], score[i], {eta[i], phi[i]}});
    }
    return jets;
  };
  return node.Define(
      "large_jets", select_jets,
      {"FatJet_pt", "FatJet_eta", "FatJet_phi", "masses", "FatJet_n2b1", "FatJet_btagDDBvLV2", "FatJet_jetId"});
}

bool HasCandidateMass(const LargeJet &jet) {
  return jet.softdrop_mass >= kMinMass && jet.softdrop_mass < kMaxMass && jet.n2 > 0;
}

// A loose electron vetoes the event by itself, so taus need cleaning only against muons.
RNode ApplyLeptonVetoes(RNode node, bool is_preset) {
  auto has_no_electron = [](Floats pt, Floats eta, Ints id) {
    for (size_t i = 0; i < pt.size(); ++i) {
      if (pt[i] > 10 && std::abs(eta[i]) < 2.5 && id[i] >= 2) return false;
    }
    return true;
  };
  auto summarise_muons = [](Floats pt, Floats eta, Floats phi, Bools is_loose, Floats isolation) {
    LeptonSummary leptons;
    for (size_t i = 0; i < pt.size(); ++i) {
      if (!(pt[i] > 10 && std::abs(eta[i]) < 2.4 && is_loose[i] && isolation[i] < 0.25)) continue;
      leptons.is_vetoed |= leptons.has_muon || !(pt[i] > 55 && std::abs(eta[i]) < 2.1);
      leptons.has_muon = true;
      leptons.muon = {eta[i], phi[i]};
    }
    return leptons;
  };
  auto is_triggered = [](const LeptonSummary &leptons, bool jet_trigger, bool muon_trigger) {
    return !leptons.is_vetoed && (leptons.has_muon ? muon_trigger : jet_trigger);
  };
  auto has_no_tau = [is_preset](const LeptonSummary &leptons, Floats pt, Floats eta, Floats phi, Ints id,
                                Floats isolation) {
    for (size_t i = 0; i < pt.size(); ++i) {
      bool is_identified = is_preset ? id[i] >= 1 && isolation[i] < 5 : id[i] >= 2;
      if (!(is_identified && pt[i] > 20 && std::abs(eta[i]) < 2.3)) continue;
      if (!leptons.has_muon || IsSeparated({eta[i], phi[i]}, leptons.muon, 0.4)) return false;
    }
    return true;
  };
  std::string isolation = is_preset ? "Tau_rawIso" : "Tau_pt";  // the second is unused, and reads no further branch
  return node
      .Define("leptons", summarise_muons, {"Muon_pt", "Muon_eta", "Muon_phi", "Muon_looseId", "Muon_pfRelIso04_all"})
      .Filter(is_triggered, {"leptons", "jet_trigger", "muon_trigger"})
      .Filter(has_no_electron, {"Electron_pt", "Electron_eta", "Electron_cutBased"})
      .Filter(has_no_tau, {"leptons", "Tau_pt", "Tau_eta", "Tau_phi", "Tau_idDeepTau2017v2p1VSjet", isolation});
}

RNode DefineSmallJets(RNode node, bool is_preset) {
  auto describe_jets = [](Floats pt, Floats eta, Floats phi, Floats mass, Floats b_score, Ints id, Ints pileup_id) {
    RVec<SmallJet> jets;
    jets.reserve(pt.size());
    for (size_t i = 0; i < pt.size(); ++i) {
      bool is_identified = id[i] >= 2 && pileup_id[i] > 0 && std::abs(eta[i]) < 5;
      bool is_b_tagged = b_score[i] > 0.3040 && std::abs(eta[i]) < 2.5;
      jets.push_back({pt[i], mass[i], {eta[i], phi[i]}, std::polar<double>(pt[i], phi[i]), is_identified, is_b_tagged});
    }
    return jets;
  };
  std::string pileup_id = is_preset ? "Jet_puId" : "Jet_jetId";  // the second repeats a cut
  return node
      .Define("small_jets", describe_jets,
              {"Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass", "Jet_btagDeepFlavB", "Jet_jetId", pileup_id})
      .Define("met", [](float pt, float phi) { return std::polar<double>(pt, phi); }, {"MET_pt", "MET_phi"});
}

// Returns the higher score of the two leading jets, with its varied pT, or a pT of 0 if it fails a cut.
LargeJet SelectCandidate(const EnergySources &sources, const RVec<LargeJet> &jets, const RVec<double> &shifts,
                         int variation) {
  LeadingJets<2> leading;
  for (size_t i = 0; i < jets.size(); ++i) {
    double pt = jets[i].pt * sources.GetFactor(shifts, i, variation);
    if (pt > 200) leading.Offer(pt, i);
  }
  if (leading.size == 0) return {};
  size_t rank = leading.size == 2 && jets[leading.index[1]].score > jets[leading.index[0]].score;
  LargeJet candidate = jets[leading.index[rank]];
  candidate.pt = leading.pt[rank];
  if (candidate.pt <= kMinCandidatePt || candidate.pt > 1200 || !HasCandidateMass(candidate)) return {};
  double log_pt = std::log(candidate.pt);
  double rho = 2 * (candidate.log_mass - log_pt);
  bool passes = rho > -6 && rho < -2.1 && candidate.n2 <= 0.3 + 0.002 * log_pt + 0.012 * rho;
  return passes ? candidate : LargeJet{};
}

Region SelectRegion(const Settings &settings, const LargeJet &candidate, const LeptonSummary &leptons,
                    const RVec<SmallJet> &jets, const RVec<double> &shifts, std::complex<double> met, int variation) {
  if (leptons.has_muon ? ComputeDeltaPhi(leptons.muon, candidate.direction) <= 2 * pi / 3 : candidate.pt < 450) {
    return kNoRegion;
  }
  LeadingJets<4> leading;
  for (size_t i = 0; i < jets.size(); ++i) {
    double factor = settings.sources.GetFactor(shifts, i, variation);
    if (jets[i].pt > 15) met -= (factor - 1) * jets[i].transverse_momentum;
    double pt = factor * jets[i].pt;
    double abs_eta = std::abs(jets[i].direction.eta);
    bool is_noisy = settings.is_preset && pt <= 50 && abs_eta >= 2.65 && abs_eta <= 3.139;
    if (jets[i].is_identified && pt > settings.min_jet_pt && !is_noisy) leading.Offer(pt, i);
  }
  if (!leptons.has_muon && std::norm(met) > settings.max_met * settings.max_met) return kNoRegion;
  LeadingJets<2> outside;
  for (size_t rank = 0; rank < leading.size; ++rank) {
    const SmallJet &jet = jets[leading.index[rank]];
    double delta_phi = ComputeDeltaPhi(jet.direction, candidate.direction);
    bool is_outside = IsSeparated(jet.direction, candidate.direction, 0.8);
    if (jet.is_b_tagged && leptons.has_muon && (settings.is_preset ? delta_phi > 0.8 : is_outside)) return kTop;
    if (jet.is_b_tagged && !leptons.has_muon && delta_phi > pi / 2) return kNoRegion;
    if (is_outside) outside.Offer(leading.pt[rank], leading.index[rank]);
  }
  if (leptons.has_muon) return kNoRegion;
  if (outside.size < 2) return kGluonFusion;
  if (std::abs(jets[outside.index[0]].direction.eta - jets[outside.index[1]].direction.eta) <= 3.5) return kGluonFusion;
  FourMomentum pair;
  for (size_t rank : {0, 1}) {
    const SmallJet &jet = jets[outside.index[rank]];
    pair.Add(outside.pt[rank], jet.direction, jet.mass * outside.pt[rank] / jet.pt);
  }
  double mass = pair.ComputeMass();
  return mass > 2000 ? kVbfHigh : mass > 1000 ? kVbfLow : kGluonFusion;
}

// Everything that no variation changes comes before Vary, so that it is evaluated once for each event.
RNode ApplyPreselection(RNode node, const Settings &settings) {
  double min_pt = kMinCandidatePt / (1 + settings.sources.GetMaxShift());
  auto may_have_candidate = [min_pt](const RVec<LargeJet> &jets) {
    return std::ranges::any_of(jets, [&](auto &jet) { return jet.pt > min_pt && HasCandidateMass(jet); });
  };
  node = node.Filter([min_pt](Floats pt) { return !pt.empty() && pt[0] > min_pt; }, {"FatJet_pt"});
  node = DefineLargeJets(node, settings.is_preset).Filter(may_have_candidate, {"large_jets"});
  return ApplyLeptonVetoes(ApplyFlags(node, settings.is_preset), settings.is_preset);
}

// Returns the yields as members of a JSON object.
std::string RunAnalysis(const Settings &settings) {
  const EnergySources &sources = settings.sources;
  ROOT::RDataFrame frame("Events", settings.path);
  RNode node = DefineSmallJets(ApplyPreselection(frame, settings), settings.is_preset)
                   .Define("large_shifts", [&](const RVec<LargeJet> &jets) { return sources.EvaluateTables(jets); },
                           {"large_jets"})
                   .Define("small_shifts", [&](const RVec<SmallJet> &jets) { return sources.EvaluateTables(jets); },
                           {"small_jets"})
                   .Define("variation", [] { return 0; });
  int variation_count = sources.GetVariationCount();
  ROOT::RVecI variations = ROOT::VecOps::Range(1, variation_count + 1);
  if (variation_count) node = node.Vary("variation", [&] { return variations; }, {}, variation_count, "energy");

  auto select_candidate = [&](const RVec<LargeJet> &jets, const RVec<double> &shifts, int variation) {
    return SelectCandidate(sources, jets, shifts, variation);
  };
  // One axis holds the mass bins of all regions, which saves each variation two nodes of the graph.
  auto find_bin = [&](const LargeJet &candidate, const LeptonSummary &leptons, const RVec<SmallJet> &jets,
                      const RVec<double> &shifts, std::complex<double> met, int variation) {
    Region region = SelectRegion(settings, candidate, leptons, jets, shifts, met, variation);
    return int(region) + (candidate.softdrop_mass - kMinMass) / (kMaxMass - kMinMass);
  };
  auto histogram =
      node.Define("candidate", select_candidate, {"large_jets", "large_shifts", "variation"})
          .Filter([](const LargeJet &candidate) { return candidate.pt > 0; }, {"candidate"})
          .Define("bin", find_bin, {"candidate", "leptons", "small_jets", "small_shifts", "met", "variation"})
          .Histo1D<double, float>({"mass", "", kRegionCount * kMassBinCount, 0, kRegionCount}, "bin", "genWeight");
  auto weight_sum = frame.Sum<float>("genWeight");
  auto histograms = ROOT::RDF::Experimental::VariationsFor(histogram);

  std::string yields;
  for (int variation = 0; variation <= variation_count; ++variation) {
    TH1D &varied = histograms[variation ? "energy:" + std::to_string(variation - 1) : "nominal"];
    for (int region = 0; region < kRegionCount; ++region) {
      double yield = varied.Integral(region * kMassBinCount + 1, (region + 1) * kMassBinCount);
      yields += (yields.empty() ? "" : ", ") + std::to_string(yield);
    }
  }
  return "\"weight_sum\": " + std::to_string(*weight_sum) + ", \"yields\": [" + yields + "]";
}

}  // namespace

int main(int argc, char **argv) {
  EnergySources sources(argv[7], {argv + 8, argv + argc});
  Settings settings{argv[1], std::string(argv[3]) == "preset", std::stod(argv[4]), std::stod(argv[5]), sources};
  std::string yields = RunAnalysis(settings);
  settings.path = argv[2];
  std::printf("{\"seconds\": [");
  for (int pass = 0; pass < std::stoi(argv[6]); ++pass) {
    std::clock_t start = std::clock();
    yields = RunAnalysis(settings);
    std::printf("%s%f", pass ? ", " : "", double(std::clock() - start) / CLOCKS_PER_SEC);
  }
  std::printf("], %s}\n", yields.c_str());
}
