//! Which certificates should exist at a given time. Times are seconds since 1970.
//!
//! Pods see a changed Secret at different moments, so each step must agree with the one before it. An authority is
//! therefore trusted for a whole [`LIFETIME`] before it signs, and until all that it signed has expired.

use std::time::Duration;

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::UnixTime;
use serde::{Deserialize, Serialize};
use tenon_rpc::{Identity, TlsFiles};

const DAY: u64 = 24 * 3600;
/// Of a service's certificate, which is replaced when half of it is left.
const LIFETIME: u64 = 90 * DAY;
const AUTHORITY_LIFETIME: u64 = 6 * LIFETIME;
/// For machines whose clocks are behind.
const BACKDATING: u64 = 3600;

/// The oldest comes first.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Authorities(Vec<Authority>);

#[derive(Serialize, Deserialize)]
struct Authority {
    certificate: String,
    key: String,
    expires: u64,
}

impl Authorities {
    pub(crate) fn renew(&mut self, now: u64) -> anyhow::Result<()> {
        self.0.retain(|authority| authority.expires > now);
        if self.0.last().is_none_or(|newest| newest.expires < now + 2 * LIFETIME) {
            let (key, expires) = (KeyPair::generate()?, now + AUTHORITY_LIFETIME);
            let mut params = params(vec![], &format!("Tenon authority {now}"), now, expires)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            self.0.push(Authority { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), expires });
        }
        Ok(())
    }

    /// The given certificate and key if they are still good, or else new ones.
    pub(crate) fn files_for(
        &self,
        identity: Identity,
        certificate: Vec<u8>,
        key: Vec<u8>,
        now: u64,
    ) -> anyhow::Result<TlsFiles> {
        let authorities = self.0.iter().flat_map(|authority| authority.certificate.bytes()).collect();
        let files = TlsFiles { certificate, key, authorities };
        if [now, now + LIFETIME / 2].into_iter().all(|at| admits(&files, &files, identity, at)) {
            return Ok(files);
        }
        let expires = now + LIFETIME;
        let signer = self.0.iter().find(|authority| authority.expires >= expires).context("no authority lasts")?;
        let signer = KeyPair::from_pem(&signer.key).and_then(|key| Issuer::from_ca_cert_pem(&signer.certificate, key));
        let signer = signer.ok().context("the authority's certificate or key is damaged")?;

        let mut params = params(vec![identity.name().into()], identity.name(), now, expires)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(TlsFiles {
            certificate: params.signed_by(&key, &signer)?.pem().into(),
            key: key.serialize_pem().into(),
            ..files
        })
    }
}

fn admits(server: &TlsFiles, caller: &TlsFiles, identity: Identity, at: u64) -> bool {
    server.admit(caller, UnixTime::since_unix_epoch(Duration::from_secs(at))).is_ok_and(|held| held == [identity])
}

fn params(names: Vec<String>, common_name: &str, now: u64, expires: u64) -> anyhow::Result<CertificateParams> {
    let time = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (time(now.saturating_sub(BACKDATING)), time(expires));
    Ok(params)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const START: u64 = 1_800_000_000;
    const WHO: Identity = Identity::Scheduler;

    fn fresh(identity: Identity) -> (Authorities, TlsFiles) {
        let mut authorities = Authorities::default();
        authorities.renew(START).unwrap();
        let files = authorities.files_for(identity, vec![], vec![], START).unwrap();
        (authorities, files)
    }

    #[test]
    fn over_four_years_new_files_always_agree_with_those_that_a_pod_may_still_have() {
        // The longer step is a service that is down for six weeks at a time.
        for step in [7, 42] {
            let (mut authorities, mut files) = fresh(WHO);
            let (mut certificates, mut signers) = (HashSet::new(), HashSet::new());
            for now in (0..4 * 365).step_by(step).map(|day| START + day * DAY) {
                authorities.renew(now).unwrap();
                let next = authorities.files_for(WHO, files.certificate.clone(), files.key.clone(), now).unwrap();
                assert!(admits(&files, &next, WHO, now) && admits(&next, &files, WHO, now), "at {now}");
                assert!(authorities.0.len() <= 2);
                certificates.insert(next.certificate.clone());
                signers.insert(authorities.0[0].certificate.clone());
                files = next;
            }
            assert!((17..=33).contains(&certificates.len()), "{}", certificates.len());
            assert!(signers.len() >= 3, "{}", signers.len());
        }
    }

    #[test]
    fn files_that_would_not_work_are_replaced() {
        let ((authorities, good), (_, foreign)) = (fresh(WHO), fresh(WHO));
        let other = authorities.files_for(Identity::Reader, vec![], vec![], START).unwrap();
        for (certificate, key) in [
            (&foreign.certificate, &foreign.key),
            (&other.certificate, &other.key),
            (&good.certificate, &other.key),
            (&b"\xff".to_vec(), &good.key),
        ] {
            let files = authorities.files_for(WHO, certificate.clone(), key.clone(), START).unwrap();
            assert!(admits(&files, &good, WHO, START) && admits(&good, &files, WHO, START));
        }
    }
}
