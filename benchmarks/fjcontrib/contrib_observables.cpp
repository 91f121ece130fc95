// The observables of `higgsjet.substructure`, each from FastJet contrib's own tool.
//
// Usage: contrib_observables JETS JET_TABLE SPLITTING_TABLE RADIUS Z_CUT BETA ANGULAR_EXPONENT
#include <fastjet/ClusterSequence.hh>
#include <fastjet/contrib/EnergyCorrelator.hh>
#include <fastjet/contrib/LundGenerator.hh>
#include <fastjet/contrib/Nsubjettiness.hh>
#include <fastjet/contrib/SoftDrop.hh>

#include <string>

#include "particle_files.h"

using namespace fastjet::contrib;
using fastjet::PseudoJet;

// Writes the Lund plane of `jet`, and those of all its softer branches.
void write_lund_planes(const PseudoJet &jet, int jet_index, int depth, std::ostream &table) {
  static const LundGenerator generator;
  for (const LundDeclustering &step : generator(jet)) {
    write_row(table, {double(jet_index), double(depth), step.Delta(), step.kt(), step.z(), step.m(), step.psi()});
    write_lund_planes(step.softer(), jet_index, depth + 1, table);
  }
}

// Contrib has no colour ring, so this is its definition on FastJet's subjets.
double compute_color_ring(const std::vector<PseudoJet> &constituents) {
  const auto subjets = fastjet::JetDefinition(fastjet::antikt_algorithm, 0.2)(constituents);
  if (subjets.size() < 3 || subjets[2].pt() < 5) return NAN;
  return (subjets[2].squared_distance(subjets[0]) + subjets[2].squared_distance(subjets[1])) /
         subjets[0].squared_distance(subjets[1]);
}

int main(int argument_count, char **arguments) {
  if (argument_count != 8) return 2;
  std::ifstream jets(arguments[1], std::ios::binary);
  std::ofstream jet_table(arguments[2], std::ios::binary);
  std::ofstream splitting_table(arguments[3], std::ios::binary);
  const double radius = std::stod(arguments[4]);
  const SoftDrop soft_drop(std::stod(arguments[6]), std::stod(arguments[5]), radius);
  const double exponent = std::stod(arguments[7]);
  const EnergyCorrelatorN2 n2(exponent);
  const EnergyCorrelatorC2 c2(exponent);
  const EnergyCorrelatorD2 d2(exponent);
  const fastjet::JetDefinition merge_all(fastjet::cambridge_algorithm, fastjet::JetDefinition::max_allowable_R);
  fastjet::ClusterSequence::set_fastjet_banner_stream(nullptr);

  int jet_index = 0;
  for (std::vector<PseudoJet> constituents; read_particles(jets, constituents); ++jet_index) {
    const PseudoJet jet = merge_all(constituents)[0];
    const auto compute_tau = [&](int axis_count, double beta) {
      return Nsubjettiness(axis_count, OnePass_KT_Axes(), NormalizedMeasure(beta, radius))(jet);
    };
    const PseudoJet groomed = soft_drop(jet);
    const auto &grooming = groomed.structure_of<SoftDrop>();
    const int groomed_count = groomed.constituents().size();
    const double splitting_factor = groomed_count >= 2 ? 1 : NAN;
    const double triplet_factor = groomed_count >= 3 ? 1 : NAN;
    const double taus[] = {compute_tau(1, exponent), compute_tau(2, exponent), compute_tau(3, exponent),
                           compute_tau(4, exponent)};
    const double beta3 = std::pow(compute_tau(1, 0.5), 2) * std::sqrt(compute_tau(2, 1)) / compute_tau(2, 2);
    write_row(jet_table, {std::max(groomed.m(), 0.0), splitting_factor * grooming.symmetry(),
                          splitting_factor * grooming.delta_R(), triplet_factor * n2(groomed),
                          triplet_factor * c2(groomed), triplet_factor * d2(groomed), taus[0], taus[1], taus[2],
                          taus[3], taus[1] / taus[0], taus[2] / taus[1], beta3, compute_color_ring(constituents)});
    write_lund_planes(jet, jet_index, 0, splitting_table);
  }
  return !(jet_table && splitting_table);
}
