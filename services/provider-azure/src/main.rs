fn main() -> anyhow::Result<()> {
    tenon_provider_azure::main()
}
