# A detector like CMS in Run 2: tracks with impact parameters, two calorimeters, particle flow, PUPPI and a b-tag.
# higgsjet sets PileUp before this text, and the seed and the pileup's file and mean after it.
# Formulas take pt and energy in GeV and radius in mm. Other lengths are in metres.

set ExecutionPath {
  PileUpMerger Propagator BornInside TrackPropagator Charged Tracking TrackSmearing ECal HCal ChargedPileUp Neutrals
}
# PUPPI learns what pileup looks like from its tracks, so it can't run without any.
if {$PileUp > 0} { add ExecutionPath Puppi }
add ExecutionPath Candidates SmallJets BTagging TreeWriter

module PileUpMerger PileUpMerger {
  set InputArray Delphes/stableParticles
  set ParticleOutputArray particles
  set VertexOutputArray vertices
  set ZVertexSpread 0.18
  set TVertexSpread 8e-10
  set VertexDistributionFormula {exp(-0.5*(z/0.036)^2 - 0.5*(t/1.8e-10)^2)}
}

module ParticlePropagator Propagator {
  set InputArray PileUpMerger/particles
  set OutputArray particles
  set Bz 3.8
  set Radius 1.29
  set HalfLength 3.0
  # The generator lets a fast kaon or hyperon fly through the calorimeter. Its decay products must still count there.
  set RadiusMax 1000
  set HalfLengthMax 1000
}

# A particle that is born beyond the pixel detector is left to the calorimeters. Those that Tracking would drop anyway
# go here too, which saves propagating them.
module Efficiency BornInside {
  set InputArray PileUpMerger/particles
  set OutputArray particles
  set UseMomentumVector true
  set EfficiencyFormula {(radius < 110) * (pt > 0.2) * (abs(eta) < 2.7)}
}

module ParticlePropagator TrackPropagator {
  set InputArray BornInside/particles
  set OutputArray particles
  set ChargedHadronOutputArray hadrons
  set ElectronOutputArray electrons
  set MuonOutputArray muons
  set Bz 3.8
  set Radius 1.29
  set HalfLength 3.0
}

module Merger Charged {
  foreach kind {hadrons electrons muons} { add InputArray TrackPropagator/$kind }
  set OutputArray particles
}

module Efficiency Tracking {
  set InputArray Charged/particles
  set OutputArray tracks
  set EfficiencyFormula {(pt > 0.2) * (abs(eta) < 2.5) * (0.93 - 0.02*eta^2) * (1 - 0.25*(pt < 0.6))}
}

module TrackSmearing TrackSmearing {
  set InputArray Tracking/tracks
  set BeamSpotInputArray ""
  set OutputArray tracks
  set Bz 3.8
  set ApplyToPileUp true
  set D0ResolutionFormula {sqrt(0.012^2 + 0.08^2*cosh(eta)/pt^2)}
  set DZResolutionFormula {sqrt(0.022^2 + 0.08^2*cosh(eta)/pt^2)}
  set PResolutionFormula {(1 + 0.4*eta^2) * sqrt(0.008^2 + (2e-4*pt)^2)}
  set CtgThetaResolutionFormula {cosh(eta) * sqrt(3e-4^2 + (2e-3/pt)^2)}
  set PhiResolutionFormula {sqrt(1e-4^2 + (2e-3/pt)^2)}
}

# Cells of about this size in η and φ, for |η| from low to high.
proc cells {low high size} {
  set n [expr {round(6.283185307179586 / $size)}]
  set phi {}
  for {set i 0} {$i <= $n} {incr i} { lappend phi [expr {6.283185307179586 * $i / $n - 3.141592653589793}] }
  set n [expr {round(($high - $low) / $size)}]
  set found {}
  for {set i 0} {$i < $n} {incr i} {
    # Delphes gives a ring's φ edges with its upper edge in η.
    lappend found [expr {$low + ($high - $low) * ($i + 1) / double($n)}] $phi
    lappend found [expr {0 - $low - ($high - $low) * $i / double($n)}] $phi
  }
  if {$high == 5} { lappend found -5 $phi }
  return $found
}

module SimpleCalorimeter ECal {
  set ParticleInputArray Propagator/particles
  set TrackInputArray TrackSmearing/tracks
  set TowerOutputArray towers
  set EFlowTrackOutputArray tracks
  set EFlowTowerOutputArray photons
  set IsEcal true
  set SmearTowerCenter true
  set EnergyMin 0.5
  set EnergySignificanceMin 2
  set EtaPhiBins [concat [cells 0 3 0.0175] [cells 3 5 0.175]]
  add EnergyFraction 0 0
  foreach code {11 22 111} { add EnergyFraction $code 1 }
  set ResolutionFormula {
    (abs(eta) < 1.5) * sqrt((0.01*energy)^2 + 0.07^2*energy + 0.2^2) +
    (abs(eta) >= 1.5) * (abs(eta) < 3) * sqrt((0.02*energy)^2 + 0.15^2*energy + 0.6^2) +
    (abs(eta) >= 3) * sqrt((0.09*energy)^2 + 1.98^2*energy)
  }
}

module SimpleCalorimeter HCal {
  set ParticleInputArray Propagator/particles
  set TrackInputArray ECal/tracks
  set TowerOutputArray towers
  set EFlowTrackOutputArray tracks
  set EFlowTowerOutputArray hadrons
  set IsEcal false
  set SmearTowerCenter true
  set EnergyMin 1
  set EnergySignificanceMin 2
  set EtaPhiBins [concat [cells 0 1.74 0.087] [cells 1.74 5 0.175]]
  add EnergyFraction 0 1
  foreach code {11 12 13 14 16 22 111} { add EnergyFraction $code 0 }
  set ResolutionFormula {
    (abs(eta) < 3) * sqrt((0.09*energy)^2 + 1.1^2*energy) + (abs(eta) >= 3) * sqrt((0.11*energy)^2 + 2.8^2*energy)
  }
}

# A track from another collision is known as such if that is further than this from the hard one.
module TrackPileUpSubtractor ChargedPileUp {
  add InputArray HCal/tracks tracks
  set VertexInputArray PileUpMerger/vertices
  set ZVertexResolution {0.0002 * cosh(eta) * sqrt(1 + 1/pt^2)}
}

module Merger Neutrals {
  add InputArray ECal/photons
  add InputArray HCal/hadrons
  set OutputArray towers
}

module RunPUPPI Puppi {
  set TrackInputArray HCal/tracks
  set NeutralInputArray Neutrals/towers
  set PVInputArray PileUpMerger/vertices
  set OutputArray all
  set OutputArrayTracks tracks
  set OutputArrayNeutrals towers
  set MinPuppiWeight 0.01
  set UseExp false
  set UseNoLep false
  # Within the tracker, and beyond it.
  add EtaMinBin 0 2.5
  add EtaMaxBin 2.5 10
  add PtMinBin 0 0
  add ConeSizeBin 0.4 0.4
  add RMSPtMinBin 0.1 0.5
  add RMSScaleFactorBin 1 1
  add NeutralMinEBin 0.2 1.7
  add NeutralPtSlope 0.015 0.08
  add ApplyCHS true true
  add UseCharged true false
  add ApplyLowPUCorr true true
  add MetricId 5 5
  add CombId 0 0
}

module Merger Candidates {
  add InputArray ChargedPileUp/tracks
  if {$PileUp > 0} { add InputArray Puppi/towers } else { add InputArray Neutrals/towers }
  set OutputArray all
}

module FastJetFinder SmallJets {
  set InputArray Candidates/all
  set OutputArray jets
  set JetAlgorithm 6
  set ParameterR 0.2
  set JetPTMin 15
}

# It counts tracks that cross the jet's axis downstream, so charm, strange hadrons and bad tracks give mistags.
module TrackCountingBTagging BTagging {
  set JetInputArray SmallJets/jets
  set TrackInputArray ChargedPileUp/tracks
  set TrackPtMin 1
  set DeltaR 0.2
  set TrackIPMax 1
  set SigMin 3
  set Ntracks 2
}

module TreeWriter TreeWriter {
  add Branch Candidates/all ParticleFlowCandidate ParticleFlowCandidate
  add Branch SmallJets/jets Jet Jet
}
