// The table of `higgsjet jets`, with FastJet tuned for speed.
//
// Usage: tuned_jets EVENTS JET_TABLE SPLITTING_TABLE RADIUS MIN_PT
//
// Soft drop and the Lund plane share one Cambridge/Aachen tree, all N-subjettiness axes come from one kT clustering,
// and N2 is a vectorised loop. Contrib's own tools recluster the jet for each observable.
#include <fastjet/ClusterSequence.hh>
#include <fastjet/contrib/Nsubjettiness.hh>

#include <algorithm>
#include <string>

#include "particle_files.h"

using fastjet::ClusterSequence;
using fastjet::JetDefinition;
using fastjet::PseudoJet;
using Particles = std::vector<PseudoJet>;

constexpr double Z_CUT = 0.1;

// Returns the definition that merges all constituents of a jet. Tiles of that size would only add overhead.
JetDefinition define_reclustering(fastjet::JetAlgorithm algorithm) {
  return JetDefinition(algorithm, JetDefinition::max_allowable_R, fastjet::E_scheme, fastjet::N2Plain);
}

double compute_n2(const Particles &particles) {
  const int count = particles.size();
  if (count < 3) return NAN;
  static std::vector<double> pts, triangle;
  pts.resize(count);
  triangle.resize(count * count / 2);
  double pt_sum = 0;
  double pair_sum = 0;
  double triplet_sum = 0;
  for (int last = 0; last < count; ++last) {
    pts[last] = particles[last].pt();
    pt_sum += pts[last];
    double *to_last = &triangle[last * (last - 1) / 2];
    for (int middle = 0; middle < last; ++middle) {
      const double side = to_last[middle] = particles[last].delta_R(particles[middle]);
      const double *to_middle = &triangle[middle * (middle - 1) / 2];
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int first = 0; first < middle; ++first) {
        const double shorter = std::min(to_last[first], to_middle[first]);
        const double longer = std::max(to_last[first], to_middle[first]);
        sum += pts[first] * shorter * std::min(longer, side);
      }
      pair_sum += pts[last] * pts[middle] * side;
      triplet_sum += pts[last] * pts[middle] * sum;
    }
  }
  return triplet_sum * pt_sum / (pair_sum * pair_sum);
}

class Subjettiness {
 public:
  Subjettiness(int axis_count, double beta, double radius)
      : tool_(axis_count, fastjet::contrib::OnePass_Manual_Axes(), fastjet::contrib::NormalizedMeasure(beta, radius)) {}

  double compute_tau(const PseudoJet &jet, int constituent_count, const Particles &seed_axes) {
    if (constituent_count <= static_cast<int>(seed_axes.size())) return 0;
    tool_.setAxes(seed_axes);
    return tool_(jet);
  }

 private:
  fastjet::contrib::Nsubjettiness tool_;
};

// Writes the splittings along the harder branch of `node`, and returns their count and the soft-drop jet.
std::pair<int, PseudoJet> decluster_jet(PseudoJet node, std::ostream &splitting_table) {
  PseudoJet harder, softer, groomed;
  int splitting_count = 0;
  for (; node.has_parents(harder, softer); node = harder, ++splitting_count) {
    const double delta = harder.delta_R(softer);
    const double z = softer.pt() / (softer.pt() + harder.pt());
    write_row(splitting_table, {delta, softer.pt() * delta, z});
    if (z > Z_CUT && !groomed.has_structure()) groomed = node;
  }
  return {splitting_count, groomed.has_structure() ? groomed : node};
}

int main(int argument_count, char **arguments) {
  if (argument_count != 6) return 2;
  std::ifstream events(arguments[1], std::ios::binary);
  std::ofstream jet_table(arguments[2], std::ios::binary);
  std::ofstream splitting_table(arguments[3], std::ios::binary);
  const double radius = std::stod(arguments[4]);
  const double min_pt = std::stod(arguments[5]);

  ClusterSequence::set_fastjet_banner_stream(nullptr);
  const JetDefinition anti_kt(fastjet::antikt_algorithm, radius);
  const JetDefinition cambridge = define_reclustering(fastjet::cambridge_algorithm);
  const JetDefinition kt = define_reclustering(fastjet::kt_algorithm);
  Subjettiness tau1_half(1, 0.5, radius), tau1_one(1, 1, radius), tau2_one(2, 1, radius), tau2_two(2, 2, radius);

  for (Particles particles; read_particles(events, particles);) {
    const ClusterSequence event_sequence(particles, anti_kt);
    for (const PseudoJet &jet : fastjet::sorted_by_pt(event_sequence.inclusive_jets(min_pt))) {
      const Particles constituents = jet.constituents();
      const int count = constituents.size();
      const ClusterSequence cambridge_sequence(constituents, cambridge);
      const auto [splitting_count, groomed] = decluster_jet(cambridge_sequence.jets().back(), splitting_table);

      const ClusterSequence kt_sequence(constituents, kt);
      const Particles one_axis = {kt_sequence.jets().back()};
      const Particles two_axes = kt_sequence.exclusive_jets_up_to(2);
      const double tau2 = tau2_one.compute_tau(jet, count, two_axes);
      const double beta3 = std::pow(tau1_half.compute_tau(jet, count, one_axis), 2) * std::sqrt(tau2) /
                           tau2_two.compute_tau(jet, count, two_axes);
      write_row(jet_table, {jet.pt(), jet.eta(), jet.phi_std(), std::max(jet.m(), 0.0), double(count),
                            std::max(groomed.m(), 0.0), compute_n2(groomed.constituents()),
                            tau1_one.compute_tau(jet, count, one_axis), tau2, beta3, double(splitting_count)});
    }
  }
  return !(jet_table && splitting_table);
}
