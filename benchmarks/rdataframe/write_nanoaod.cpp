// Rewrites toy events with ROOT as a tree that is as wide as NanoAOD, and replicates them by fast cloning.
//
// write_nanoaod widen INPUT OUTPUT COMPRESSION EVENTS_PER_CLUSTER BRANCH_COUNT
// write_nanoaod replicate INPUT OUTPUT COPY_COUNT
#include <TChain.h>
#include <TFile.h>
#include <TLeaf.h>
#include <TTree.h>

#include <deque>
#include <string>
#include <vector>

namespace {

constexpr int kMaxBytesPerEntry = 4096;
constexpr int kBasketBytes = 1 << 20;

// Copies the tree Events entry by entry, and adds trigger bits until it has branch_count branches.
void WidenTree(const char *input_path, const char *output_path, int compression, int events_per_cluster,
               int branch_count) {
  TFile input(input_path);
  auto source = input.Get<TTree>("Events");
  TFile output(output_path, "RECREATE", "", compression);
  auto tree = new TTree("Events", "Events");
  tree->SetAutoFlush(events_per_cluster);
  std::deque<std::vector<char>> buffers;
  for (auto branch : TRangeDynCast<TBranch>(source->GetListOfBranches())) {
    void *buffer = buffers.emplace_back(kMaxBytesPerEntry).data();
    branch->SetAddress(buffer);
    tree->Branch(branch->GetName(), buffer, branch->GetTitle(), kBasketBytes);
  }
  bool has_fired = false;
  for (int index = tree->GetNbranches(); index < branch_count; ++index) {
    std::string name = "HLT_Other" + std::to_string(index);
    tree->Branch(name.c_str(), &has_fired, (name + "/O").c_str());
  }
  for (Long64_t entry = 0; entry < source->GetEntries(); ++entry) {
    source->GetEntry(entry);
    tree->Fill();
  }
  tree->Write();
}

// Writes the tree Runs, with the sums of the generator weights of copy_count copies of source.
void WriteRuns(TTree &source, int copy_count) {
  UInt_t run = 1;
  Long64_t event_count = copy_count * source.GetEntries();
  double weight_sum = 0;
  double squared_weight_sum = 0;
  TLeaf *weight = source.GetLeaf("genWeight");
  for (Long64_t entry = 0; entry < source.GetEntries(); ++entry) {
    weight->GetBranch()->GetEntry(entry);
    weight_sum += copy_count * weight->GetValue();
    squared_weight_sum += copy_count * weight->GetValue() * weight->GetValue();
  }
  auto runs = new TTree("Runs", "Runs");
  runs->Branch("run", &run);
  runs->Branch("genEventCount", &event_count);
  runs->Branch("genEventSumw", &weight_sum);
  runs->Branch("genEventSumw2", &squared_weight_sum);
  runs->Fill();
  runs->Write();
}

// Copies the compressed baskets copy_count times, except those of the event numbers, which are made distinct.
void ReplicateTree(const char *input_path, const char *output_path, int copy_count) {
  TFile input(input_path);
  TChain chain("Events");
  for (int index = 0; index < copy_count; ++index) chain.Add(input_path);
  chain.SetBranchStatus("event", false);
  TFile output(output_path, "RECREATE", "", input.GetCompressionSettings());
  TTree *tree = chain.CloneTree(-1, "fast");
  ULong64_t event = 0;
  TBranch *branch = tree->Branch("event", &event, "event/l", kBasketBytes);
  while (Long64_t(event++) < tree->GetEntries()) branch->BackFill();
  output.cd();
  tree->Write("", TObject::kOverwrite);
  WriteRuns(*input.Get<TTree>("Events"), copy_count);
}

}  // namespace

int main(int, char **argv) {
  if (std::string(argv[1]) == "widen") {
    WidenTree(argv[2], argv[3], std::stoi(argv[4]), std::stoi(argv[5]), std::stoi(argv[6]));
  } else {
    ReplicateTree(argv[2], argv[3], std::stoi(argv[4]));
  }
}
