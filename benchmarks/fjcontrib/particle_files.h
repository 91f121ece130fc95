// The binary files that the programs in this directory exchange with benchmarks/against_fastjet.py.
#pragma once

#include <fastjet/PseudoJet.hh>

#include <cmath>
#include <cstdint>
#include <fstream>
#include <vector>

// Reads one list: an int32 count, then the float32 pT, eta, phi and mass of each particle. Returns false at the end.
inline bool read_particles(std::istream &input, std::vector<fastjet::PseudoJet> &particles) {
  struct Record {
    float pt, eta, phi, mass;
  };
  static std::vector<Record> records;
  std::int32_t count;
  if (!input.read(reinterpret_cast<char *>(&count), sizeof count)) return false;
  records.resize(count);
  input.read(reinterpret_cast<char *>(records.data()), count * sizeof(Record));
  particles.clear();
  for (const Record &record : records) {
    const double pt = record.pt;
    const double phi = record.phi;
    const double mass = record.mass;
    const double pz = pt * std::sinh(static_cast<double>(record.eta));
    particles.emplace_back(pt * std::cos(phi), pt * std::sin(phi), pz, std::sqrt(pt * pt + pz * pz + mass * mass));
  }
  return true;
}

// Appends `values` to a table of float64.
inline void write_row(std::ostream &output, std::initializer_list<double> values) {
  output.write(reinterpret_cast<const char *>(values.begin()), values.size() * sizeof(double));
}
